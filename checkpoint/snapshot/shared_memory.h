#pragma once

#include <cstddef>
#include <memory>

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

  char* data() const { return data_.get(); }
  size_t size() const { return data_.get_deleter().size; }
  int fd() const { return fd_.get(); }
  // The mapping stays.
  void CloseDescriptor() { fd_.reset(); }

 private:
  struct Unmap {
    void operator()(char* data) const;
    size_t size;
  };

  UniqueFd fd_;
  std::unique_ptr<char, Unmap> data_;
};

}  // namespace relight
