#include "cli/doctor/probes/vendor_library.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cli/doctor/probes/probes.h"

namespace relight::doctor {
namespace {

constexpr char kDriverErrorNamer[] = "cuGetErrorName";

}  // namespace

absl::StatusOr<VendorLibrary> VendorLibrary::Open(const std::string& path,
                                                  std::string_view error_namer) {
  VendorLibrary library;
  library.handle_ = dlopen(path.c_str(), RTLD_LAZY);
  if (library.handle_ == nullptr) return absl::NotFoundError(dlerror());
  library.error_namer_ = error_namer;
  return library;
}

absl::Status VendorLibrary::ToStatus(const char* function, int code) const {
  if (code == 0) return absl::OkStatus();
  const char* name = nullptr;
  if (error_namer_ == kDriverErrorNamer) {
    if (auto* namer = Find<int(int, const char**)>(kDriverErrorNamer)) namer(code, &name);
  } else if (auto* namer = Find<const char*(int)>(error_namer_.c_str())) {
    name = namer(code);
  }
  const std::string message =
      absl::StrCat(function, " returned ", name == nullptr ? "an error" : name, " (", code, ")");
  const bool full = absl::StrContains(message, "_OUT_OF_MEMORY") ||
                    absl::StrContains(message, "_ALLOC_FAILED") ||
                    absl::StrContains(message, "_ALLOCATION_FAILED");
  return full ? absl::ResourceExhaustedError(message) : absl::InternalError(message);
}

absl::StatusOr<VendorLibrary> OpenDriver() {
  return VendorLibrary::Open("libcuda.so.1", kDriverErrorNamer);
}

absl::Status UseGpu(const VendorLibrary& driver, int index) {
  CUdevice device = 0;
  int mode = CU_COMPUTEMODE_DEFAULT;
  RETURN_IF_ERROR(VENDOR_CALL(driver, cuInit, 0));
  RETURN_IF_ERROR(VENDOR_CALL(driver, cuDeviceGet, &device, index));
  RETURN_IF_ERROR(
      VENDOR_CALL(driver, cuDeviceGetAttribute, &mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device));

  CUcontext context = nullptr;
  const absl::Status made = VENDOR_CALL(driver, cuDevicePrimaryCtxRetain, &context, device);
  // In any other mode the same error means a broken GPU.
  if (mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS && absl::StrContains(made.message(), "(46)")) {
    return absl::ResourceExhaustedError("it is in exclusive mode, and another process holds it");
  }
  RETURN_IF_ERROR(made);
  return VENDOR_CALL(driver, cuCtxSetCurrent, context);
}

void RunTrial(Facts& facts, Trial& trial, const std::function<absl::Status()>& work) {
  PrintFacts(facts);
  const absl::Status status = work();
  trial.set_result(status.ok()                         ? Trial::PASSED
                   : absl::IsResourceExhausted(status) ? Trial::BUSY
                                                       : Trial::FAILED);
  trial.set_detail(std::string(status.message()));
}

}  // namespace relight::doctor
