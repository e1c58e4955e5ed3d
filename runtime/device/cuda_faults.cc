#include "runtime/device/cuda_faults.h"

#include <cstdint>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "runtime/cuda/health.h"
#include "runtime/cuda/scopes.h"
#include "runtime/link/leave.h"

namespace relight {

extern const unsigned char kFaultKernels[];

namespace {

// It ends by itself, so that it cannot hold a shared GPU for good.
constexpr uint64_t kHangNanoseconds = 15'000'000'000;

absl::Status Launch(const char* name, uint64_t argument, CUstream stream) {
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  RETURN_IF_ERROR(CU(cuModuleLoadData(&module, kFaultKernels)));
  RETURN_IF_ERROR(CU(cuModuleGetFunction(&kernel, module, name)));
  void* arguments[] = {&argument};
  return CU(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr));
}

absl::Status QueueFault(std::string_view kind, CUstream stream) {
  if (kind == "illegal_address") return Launch("RelightInjectedWrite", 16, stream);
  if (kind == "illegal_instruction") return Launch("RelightInjectedInstruction", 2, stream);
  if (kind == "device_assert") return Launch("RelightInjectedAssert", 1, stream);
  if (kind == "hang") return Launch("RelightInjectedHang", kHangNanoseconds, stream);
  CUdeviceptr memory = 0;
  if (kind == "misaligned_address") {
    RETURN_IF_ERROR(CU(cuMemAlloc(&memory, 8)));
    return Launch("RelightInjectedWrite", memory + 1, stream);
  }
  const absl::Status allocated = CU(cuMemAlloc(&memory, size_t{1} << 42));
  if (!absl::IsResourceExhausted(allocated)) return allocated;
  ReportFault(MakeFault(pb::DEVICE_OOM, std::string(allocated.message())));
}

}  // namespace

absl::Status InjectCudaFault(std::string_view kind, CUstream stream) {
  EnterScope(stream, absl::StrCat("injected ", kind));
  const absl::Status queued = QueueFault(kind, stream);
  LeaveScope(stream);
  return queued;
}

}  // namespace relight
