#pragma once

#include <cstddef>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace relight {

// A mapped in-memory file that outlives this process while another holds its descriptor. It does
// not count against /dev/shm, its size cannot change, and forked children do not inherit the
// mapping.
class SharedMemory {
 public:
  // Zeroed. `name` shows in /proc.
  static absl::StatusOr<SharedMemory> Create(const char* name, size_t size);
  static absl::StatusOr<SharedMemory> Map(UniqueFd fd);

  SharedMemory() = default;
  SharedMemory(SharedMemory&& other) noexcept { *this = std::move(other); }
  SharedMemory& operator=(SharedMemory&& other) noexcept;
  ~SharedMemory();

  char* data() const { return data_; }
  size_t size() const { return size_; }
  int fd() const { return fd_.get(); }
  // The mapping stays.
  void CloseDescriptor() { fd_.reset(); }

 private:
  UniqueFd fd_;
  char* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace relight
