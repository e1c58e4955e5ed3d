#include "runtime/cuda/gpu.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "runtime/cuda/health.h"

namespace relight {
namespace {

absl::StatusOr<std::string> UuidOf(CUdevice device) {
  CUuuid uuid{};
  RETURN_IF_ERROR(CU(cuDeviceGetUuid(&uuid, device)));
  return std::string(uuid.bytes, sizeof uuid.bytes);
}

}  // namespace

absl::StatusOr<Gpu*> Gpu::Of(CUcontext context) {
  static auto& known = *new std::vector<Gpu*>;
  for (Gpu* gpu : known) {
    if (gpu->context_ == context && gpu->exists()) return gpu;
  }
  std::unique_ptr<Gpu> gpu(new Gpu(context));
  RETURN_IF_ERROR(gpu->Start());
  return known.emplace_back(gpu.release());
}

absl::StatusOr<Gpu*> Gpu::Numbered(int ordinal) {
  CUdevice device = 0;
  CUcontext context = nullptr;
  RETURN_IF_ERROR(CU(cuDeviceGet(&device, ordinal)));
  RETURN_IF_ERROR(CU(cuDevicePrimaryCtxRetain(&context, device)));
  return Of(context);
}

absl::StatusOr<Gpu*> Gpu::WithUuid(std::string_view uuid) {
  int count = 0;
  RETURN_IF_ERROR(OpenDriver());
  RETURN_IF_ERROR(CU(cuInit(0)));
  RETURN_IF_ERROR(CU(cuDeviceGetCount(&count)));
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device = 0;
    RETURN_IF_ERROR(CU(cuDeviceGet(&device, ordinal)));
    if (UuidOf(device).value_or("") == uuid) return Numbered(ordinal);
  }
  return absl::NotFoundError("the GPU that holds it is not visible");
}

absl::Status Gpu::Start() {
  const auto use = Use();
  RETURN_IF_ERROR(CU(cuCtxGetDevice(&device_)));
  ASSIGN_OR_RETURN(uuid_, UuidOf(device_));
  RETURN_IF_ERROR(CU(cuStreamCreate(&side_stream_, CU_STREAM_NON_BLOCKING)));
  RETURN_IF_ERROR(CU(cuStreamCreate(&background_stream_, CU_STREAM_NON_BLOCKING)));
  ASSIGN_OR_RETURN(kernels_, LoadKernels());
  copier_ = std::make_unique<Copier>(kernels_);
  return copier_->Reserve(0);
}

int Gpu::Attribute(int attribute) const {
  int value = 0;
  cu().cuDeviceGetAttribute(&value, static_cast<CUdevice_attribute>(attribute), device_);
  return value;
}

absl::StatusOr<Gpu::Memory> Gpu::memory() const {
  const auto use = Use();
  Memory memory;
  RETURN_IF_ERROR(CU(cuMemGetInfo(&memory.free, &memory.total)));
  return memory;
}

std::map<std::string, std::string> Gpu::Description() const {
  char name[256] = {};
  int version = 0;
  cu().cuDeviceGetName(name, sizeof name - 1, device_);
  cu().cuDriverGetVersion(&version);
  return {
      {"device", name},
      {"architecture", absl::StrCat("sm_", Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                                    Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR))},
      {"cuda_driver", absl::StrCat(version / 1000, ".", version % 1000 / 10)}};
}

}  // namespace relight
