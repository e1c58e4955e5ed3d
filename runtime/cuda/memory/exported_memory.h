#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/unique_fd.h"
#include "runtime/cuda/gpu.h"

namespace relight {

// GPU memory that outlives this process, and a dead context, while anyone holds its descriptors.
// It is one range of addresses, made of pieces of one size.
class ExportedMemory {
 public:
  // At least `bytes` long, in one piece.
  static absl::StatusOr<std::unique_ptr<ExportedMemory>> Create(Gpu& gpu, uint64_t bytes,
                                                                UniqueFd& descriptor);
  // Only the addresses, for at most `pieces`, which Grow then makes in order.
  static absl::StatusOr<std::unique_ptr<ExportedMemory>> Reserve(Gpu& gpu, uint64_t bytes,
                                                                 uint64_t pieces);
  static absl::StatusOr<std::unique_ptr<ExportedMemory>> Import(
      Gpu& gpu, absl::Span<const UniqueFd> descriptors, uint64_t bytes);
  ExportedMemory(const ExportedMemory&) = delete;
  ExportedMemory& operator=(const ExportedMemory&) = delete;
  // Nothing may still be queued on it.
  ~ExportedMemory();

  // ResourceExhausted if the GPU has no room.
  absl::StatusOr<UniqueFd> Grow();
  // Nothing may still be queued on it.
  void Release(size_t piece);
  bool Has(size_t piece) const { return piece < mapped_.size() && mapped_[piece]; }

  char* data() const { return reinterpret_cast<char*>(address_); }
  uint64_t size() const { return size_; }
  uint64_t piece_bytes() const { return piece_bytes_; }
  Gpu& gpu() const { return gpu_; }

 private:
  ExportedMemory(Gpu& gpu, uint64_t size, uint64_t piece_bytes)
      : gpu_(gpu), size_(size), piece_bytes_(piece_bytes) {}
  static absl::StatusOr<std::unique_ptr<ExportedMemory>> Unmapped(Gpu& gpu, uint64_t size,
                                                                  uint64_t piece_bytes);
  absl::Status MapNext(CUmemGenericAllocationHandle handle);

  Gpu& gpu_;
  uint64_t size_;
  uint64_t piece_bytes_;
  CUdeviceptr address_ = 0;
  std::vector<bool> mapped_;
};

}  // namespace relight
