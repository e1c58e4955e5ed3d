// Moves large files in aligned blocks. One thread keeps the disk busy and another takes checksums,
// while the caller copies. Each transfer holds about 30 MB.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "checkpoint/fs/file_system.h"
#include "checkpoint/fs/staging.h"

namespace relight {

inline constexpr size_t kBlockBytes = 8 << 20;

class IoQueue;

// Gathers pieces into blocks, and appends those to a file.
class BlockWriter {
 public:
  static constexpr size_t kMaxPieceBytes = 1 << 20;

  // The pieces must add up to no more than `total_bytes`.
  BlockWriter(WritableFile& file, uint64_t total_bytes, Staging& staging);
  ~BlockWriter();

  // Room for the next piece, whose copy must have begun before the next call. Its checksum is in
  // `crc32c`, which must outlive the writer, once Finish has succeeded.
  absl::StatusOr<absl::Span<char>> Next(size_t bytes, uint32_t* crc32c = nullptr);
  // Appends a copy of `bytes`, which may have any length.
  absl::Status Append(std::string_view bytes);
  // Returns once all is appended. Does not sync.
  absl::Status Finish();

 private:
  struct Piece {
    std::string_view bytes;
    uint32_t* crc32c;
  };

  absl::Status StartBlock();
  absl::Status Submit(size_t bytes);
  absl::Status AwaitBlocks(size_t count);

  WritableFile& file_;
  Staging& staging_;
  size_t capacity_;
  std::vector<AlignedBuffer> buffers_;
  size_t started_ = 0;
  char* block_ = nullptr;
  size_t filled_ = 0;
  std::vector<Piece> to_sum_;  // In this block.
  // Last, so that their threads end before the buffers go.
  std::unique_ptr<IoQueue> disk_;
  std::unique_ptr<IoQueue> checksums_;
};

struct Extent {
  uint64_t offset;
  uint64_t bytes;
};

// Gives each extent's index and bytes in turn to `sum`, on another thread, and then to `visit`, on
// the calling one. Extents lie within the file, and should hold about kBlockBytes at most.
absl::Status ReadExtents(ReadableFile& file, absl::Span<const Extent> extents, Staging& staging,
                         absl::FunctionRef<void(size_t, std::string_view)> sum,
                         absl::FunctionRef<absl::Status(size_t, std::string_view)> visit);

}  // namespace relight
