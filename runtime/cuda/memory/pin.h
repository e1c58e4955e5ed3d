// Host memory that the GPU can reach, and copies to and from it.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "runtime/cuda/gpu.h"

namespace relight {

// Pins a range in pieces, since the trainer's launches wait while the driver pins one.
class Pin {
 public:
  Pin() = default;
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  // Nothing may still be queued on it.
  ~Pin() { Release(); }

  // `data` is at the start of a page. Calls `go_on` between pieces, and gives up if it says no.
  // Replaces what was pinned before.
  absl::Status Cover(Gpu& gpu, char* data, uint64_t bytes, const std::function<bool()>& go_on);

  uint64_t bytes() const { return bytes_; }
  // The GPU's address for a pointer into the range.
  CUdeviceptr ForGpu(const void* pointer) const { return Address(pointer) + shift_; }

 private:
  void Release();

  Gpu* gpu_ = nullptr;
  std::vector<char*> pieces_;
  uint64_t bytes_ = 0;
  uint64_t shift_ = 0;
};

// Copy between GPU and host memory, pinned or not, in the current context. They split the copy so
// that no part spans two pieces of a Pin, and the trainer's own copies get a turn in between.
absl::Status QueueToHost(char* to, const char* from, uint64_t bytes, CUstream stream);
absl::Status QueueToGpu(char* to, const char* from, uint64_t bytes, CUstream stream);

struct ByteCopy {
  char* to;
  const char* from;
  uint64_t bytes;
};

// Like QueueToHost, for a thread beside training. It waits whenever much is queued, since a full
// queue would hold up the trainer's calls too. An error if the GPU memory has been freed.
absl::Status FeedToHost(const std::vector<ByteCopy>& copies, CUstream stream,
                        const std::function<bool()>& go_on);

// Polls, where the driver's own wait would spin on a core that the trainer needs.
void AwaitIdle(CUstream stream, const std::function<bool()>& go_on);

}  // namespace relight
