#include "runtime/cuda/libraries.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace relight {
namespace {

// Each row names the statuses from `first` on.
constexpr struct {
  relight_api api;
  int first;
  std::string_view prefix;
  std::string_view names;
} kStatuses[] = {
    {RELIGHT_API_CURAND, 100, "CURAND_STATUS_",
     "VERSION_MISMATCH NOT_INITIALIZED ALLOCATION_FAILED TYPE_ERROR OUT_OF_RANGE "
     "LENGTH_NOT_MULTIPLE DOUBLE_PRECISION_REQUIRED"},
    {RELIGHT_API_CURAND, 201, "CURAND_STATUS_",
     "LAUNCH_FAILURE PREEXISTING_FAILURE INITIALIZATION_FAILED ARCH_MISMATCH"},
    {RELIGHT_API_CURAND, 999, "CURAND_STATUS_", "INTERNAL_ERROR"},
    {RELIGHT_API_CUFFT, 1, "CUFFT_",
     "INVALID_PLAN ALLOC_FAILED INVALID_TYPE INVALID_VALUE INTERNAL_ERROR EXEC_FAILED SETUP_FAILED "
     "INVALID_SIZE UNALIGNED_DATA INCOMPLETE_PARAMETER_LIST INVALID_DEVICE PARSE_ERROR "
     "NO_WORKSPACE NOT_IMPLEMENTED LICENSE_ERROR NOT_SUPPORTED MISSING_DEPENDENCY NVRTC_FAILURE "
     "NVJITLINK_FAILURE NVSHMEM_FAILURE"},
    {RELIGHT_API_CUSPARSE, 1, "CUSPARSE_STATUS_",
     "NOT_INITIALIZED ALLOC_FAILED INVALID_VALUE ARCH_MISMATCH MAPPING_ERROR EXECUTION_FAILED "
     "INTERNAL_ERROR MATRIX_TYPE_NOT_SUPPORTED ZERO_PIVOT NOT_SUPPORTED INSUFFICIENT_RESOURCES"},
    {RELIGHT_API_CUSOLVER, 1, "CUSOLVER_STATUS_",
     "NOT_INITIALIZED ALLOC_FAILED INVALID_VALUE ARCH_MISMATCH MAPPING_ERROR EXECUTION_FAILED "
     "INTERNAL_ERROR MATRIX_TYPE_NOT_SUPPORTED NOT_SUPPORTED ZERO_PIVOT INVALID_LICENSE"},
    {RELIGHT_API_CUSOLVER, 31, "CUSOLVER_STATUS_", "INVALID_WORKSPACE"},
};

}  // namespace

std::string_view LibraryName(relight_api api) {
  switch (api) {
    case RELIGHT_API_CUBLAS:
      return "cuBLAS";
    case RELIGHT_API_CUDNN:
      return "cuDNN";
    case RELIGHT_API_NCCL:
      return "NCCL";
    case RELIGHT_API_CURAND:
      return "cuRAND";
    case RELIGHT_API_CUFFT:
      return "cuFFT";
    case RELIGHT_API_CUSPARSE:
      return "cuSPARSE";
    case RELIGHT_API_CUSOLVER:
      return "cuSOLVER";
    default:
      return "CUDA";
  }
}

std::string StatusName(relight_api api, int status) {
  for (const auto& row : kStatuses) {
    if (row.api != api || status < row.first) continue;
    const std::vector<std::string_view> names = absl::StrSplit(row.names, ' ');
    const size_t index = status - row.first;
    if (index < names.size()) return absl::StrCat(row.prefix, names[index]);
  }
  return "";
}

}  // namespace relight
