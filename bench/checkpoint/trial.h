// Times one state's way to disk and back, beside plain I/O on as many bytes.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "checkpoint/fs/staging.h"

namespace relight {

// Stands in for a trainer's state. Its bytes follow from their place, so a restore can be checked.
class StateMemory {
 public:
  static absl::StatusOr<StateMemory> Create(uint64_t bytes);

  char* data() const { return buffer_.get(); }
  uint64_t size() const { return size_; }
  void Wipe(uint64_t bytes) const;
  bool IsIntact(uint64_t bytes) const;

 private:
  StateMemory(AlignedBuffer buffer, uint64_t size) : buffer_(std::move(buffer)), size_(size) {}

  AlignedBuffer buffer_;
  uint64_t size_;
};

struct Shape {
  int tensors;
  uint64_t tensor_bytes;  // A multiple of 8.

  uint64_t bytes() const { return tensors * tensor_bytes; }
};

// In seconds. Every read starts with a cold page cache.
struct Trial {
  double plain_write = 0;  // O_DIRECT, from the state's own memory, then fsync.
  double save = 0;
  double plain_read = 0;   // read() into the state's memory, through the page cache.
  double direct_read = 0;  // The same with O_DIRECT.
  double restore = 0;
  double verify = 0;
  uint64_t extra_bytes = 0;  // The most that the process held beyond the state.
};

// Uses `dir`, which must not exist, and removes it. Fails unless the state comes back intact. Odd
// rounds run Relight before its baselines, and even ones after.
absl::StatusOr<Trial> RunTrial(const StateMemory& memory, Shape shape, const std::string& dir,
                               int round);

}  // namespace relight
