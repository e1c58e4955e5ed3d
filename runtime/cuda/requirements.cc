#include "runtime/cuda/requirements.h"

#include <cstdint>

#include "base/status_macros.h"
#include "runtime/cuda/copier.h"
#include "runtime/cuda/health.h"
#include "runtime/cuda/host_mapping.h"

namespace relight {

absl::Status TryRequirements() {
  struct alignas(4096) Page {
    uint64_t mark = 0;
  };
  constexpr uint64_t kMark = 0x0123456789abcdef;
  RETURN_IF_ERROR(OpenDriver());
  ASSIGN_OR_RETURN(const Kernels kernels, LoadKernels());
  static Page page;
  page.mark = 0;
  const CUdeviceptr mark = ShareWithGpu(&page.mark);
  if (mark == 0) return absl::UnavailableError("it cannot map host memory");
  RETURN_IF_ERROR(QueueWrite(kernels, mark, kMark, nullptr));
  RETURN_IF_ERROR(CU(cuCtxSynchronize()));
  return page.mark == kMark ? absl::OkStatus()
                            : absl::UnavailableError("its writes do not reach host memory");
}

}  // namespace relight
