// Moves large files in aligned blocks on a second thread, so that the disk stays busy while the
// caller copies and checksums. Each transfer holds about 20 MB.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "checkpoint/fs/file_system.h"

namespace relight {

inline constexpr size_t kBlockBytes = 8 << 20;

// Uninitialized memory that direct I/O can use.
using AlignedBuffer = std::unique_ptr<char, void (*)(void*)>;
absl::StatusOr<AlignedBuffer> AllocateAligned(size_t bytes);

class IoQueue;

// Gathers pieces into blocks, and appends those to a file.
class BlockWriter {
 public:
  static constexpr size_t kMaxPieceBytes = 1 << 20;

  // The pieces must add up to no more than `total_bytes`.
  BlockWriter(WritableFile& file, uint64_t total_bytes);
  ~BlockWriter();

  // Room for the next piece, to be filled before the next call.
  absl::StatusOr<absl::Span<char>> Next(size_t bytes);
  // Appends a copy of `bytes`, which may have any length.
  absl::Status Append(std::string_view bytes);
  // Returns once all is appended. Does not sync.
  absl::Status Finish();

 private:
  absl::Status StartBlock();
  void Submit(std::string_view bytes);

  WritableFile& file_;
  size_t capacity_;
  std::vector<AlignedBuffer> buffers_;
  size_t started_ = 0;
  char* block_ = nullptr;
  size_t filled_ = 0;
  std::unique_ptr<IoQueue> queue_;  // Last, so that its thread ends before the buffers go.
};

struct Extent {
  uint64_t offset;
  uint64_t bytes;
};

// Reads ahead of `visit`, which gets each extent's index and bytes in turn, on the calling thread.
// Extents lie within the file, and should hold about kBlockBytes at most.
absl::Status ReadExtents(ReadableFile& file, absl::Span<const Extent> extents,
                         absl::FunctionRef<absl::Status(size_t, std::string_view)> visit);

}  // namespace relight
