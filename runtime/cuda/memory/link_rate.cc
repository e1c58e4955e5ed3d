#include "runtime/cuda/memory/link_rate.h"

#include <algorithm>

#include "base/monotonic.h"
#include "base/status_macros.h"
#include "checkpoint/snapshot/shared_memory.h"
#include "runtime/cuda/health.h"
#include "runtime/cuda/memory/pin.h"

namespace relight {

absl::StatusOr<double> MeasureLinkRate(Gpu& gpu, const char* from, uint64_t bytes) {
  constexpr uint64_t kMostBytes = 4 << 20;
  constexpr int kCopies = 8;
  bytes = std::min(bytes, kMostBytes);
  ASSIGN_OR_RETURN(const SharedMemory memory, SharedMemory::Create("relight-link", kMostBytes));
  Pin pin;
  RETURN_IF_ERROR(pin.Cover(gpu, memory.data(), bytes, [] { return true; }));

  const auto use = gpu.Use();
  double best = 0;
  for (int round = 0; round < 2; ++round) {
    const int64_t began_ns = MonotonicNanos();
    for (int i = 0; i < kCopies; ++i) {
      RETURN_IF_ERROR(QueueToHost(memory.data(), from, bytes, gpu.side_stream()));
    }
    RETURN_IF_ERROR(CU(cuStreamSynchronize(gpu.side_stream())));
    best = std::max(best, 1e9 * kCopies * bytes / (MonotonicNanos() - began_ns));
  }
  return best;
}

}  // namespace relight
