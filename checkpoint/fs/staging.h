// The memory that bytes pass through on their way to or from a large file.
#pragma once

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"

namespace relight {

// Uninitialized memory that direct I/O can use.
using AlignedBuffer = std::shared_ptr<char>;
absl::StatusOr<AlignedBuffer> AllocateAligned(size_t bytes);

// As it is, this suits whoever copies with the CPU. A GPU wants pinned memory, and many copies
// queued before it is waited for. Used on the thread that began the transfer.
class Staging {
 public:
  virtual ~Staging() = default;

  virtual absl::StatusOr<AlignedBuffer> Allocate(size_t bytes) { return AllocateAligned(bytes); }
  // Returns once all copies begun so far are done.
  virtual absl::Status Await() { return absl::OkStatus(); }
};

}  // namespace relight
