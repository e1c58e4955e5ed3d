// Launches the fused copy over a table of spans. The right context must be current throughout.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/kernel_arguments.h"

namespace relight {

struct Kernels {
  CUfunction copy = nullptr;
  CUfunction commit = nullptr;
  CUfunction stamp = nullptr;
  CUfunction write = nullptr;
};

absl::StatusOr<Kernels> LoadKernels();

// Writes a word in one piece, behind all that the stream wrote before. For any thread.
absl::Status QueueWrite(const Kernels& kernels, CUdeviceptr word, uint64_t value, CUstream stream);

// All that one Copier queues must be in one order, on one stream or several. For one thread.
class Copier {
 public:
  explicit Copier(const Kernels& kernels) : kernels_(kernels) {}
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;

  // Takes the GPU memory for a table of `spans`, before the trainer has taken it all.
  absl::Status Reserve(size_t spans);
  void Release();

  // Fills in first_tile. Later copies use these spans.
  absl::Status SetSpans(std::vector<Span> spans, CUstream stream);

  // `outdated` is a mark to clear first, or 0. Follow each copy with one of the two below.
  absl::Status QueueCopy(CUdeviceptr base, CUdeviceptr outdated, CUstream stream);
  absl::Status QueueCommit(CUdeviceptr records, CUdeviceptr commit, uint64_t ticket,
                           Closing closing, CUstream stream);
  // Waits. Set the spans again before another copy.
  absl::StatusOr<std::vector<Scan>> ReadTotals(CUstream stream);

  // Writes the GPU's clock to `time`.
  absl::Status QueueStamp(CUdeviceptr time, CUstream stream);

 private:
  Kernels kernels_;
  CUdeviceptr memory_ = 0;
  size_t capacity_ = 0;
  SpanTable table_{};
  uint32_t tiles_ = 0;
};

}  // namespace relight
