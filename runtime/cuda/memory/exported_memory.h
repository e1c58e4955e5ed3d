#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "runtime/cuda/gpu.h"

namespace relight {

// GPU memory that outlives this process, and a dead context, while anyone holds its descriptor.
class ExportedMemory {
 public:
  // At least `bytes` long.
  static absl::StatusOr<std::unique_ptr<ExportedMemory>> Create(Gpu& gpu, uint64_t bytes,
                                                                UniqueFd& descriptor);
  static absl::StatusOr<std::unique_ptr<ExportedMemory>> Import(Gpu& gpu, int descriptor,
                                                                uint64_t bytes);
  ExportedMemory(const ExportedMemory&) = delete;
  ExportedMemory& operator=(const ExportedMemory&) = delete;
  // Nothing may still be queued on it.
  ~ExportedMemory();

  char* data() const { return reinterpret_cast<char*>(address_); }
  uint64_t size() const { return size_; }
  Gpu& gpu() const { return gpu_; }

 private:
  ExportedMemory(Gpu& gpu, CUmemGenericAllocationHandle handle, uint64_t size)
      : gpu_(gpu), handle_(handle), size_(size) {}
  absl::Status Map();

  Gpu& gpu_;
  CUmemGenericAllocationHandle handle_;
  uint64_t size_;
  CUdeviceptr address_ = 0;
};

}  // namespace relight
