#include "checkpoint/fs/block_io.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/message.h"
#include "base/status_macros.h"

namespace relight {

namespace {

// One for the disk and one for the caller. A third measured slower.
constexpr size_t kBuffers = 2;

uint64_t AlignDown(uint64_t offset) { return offset - offset % kDirectAlignment; }
uint64_t AlignUp(uint64_t offset) { return AlignDown(offset + kDirectAlignment - 1); }

// Runs `transfer` once `before` has succeeded, and else passes its error on. Without a thread, by
// choice or for lack of one, it runs when it is awaited.
template <typename Function>
PendingIo After(PendingIo before, bool threaded, Function transfer) {
  auto task = [before = std::move(before), transfer]() mutable {
    const PendingIo previous = std::move(before);  // Or the whole chain would stay in memory.
    return !previous.valid() || previous.get().ok() ? transfer() : previous.get();
  };
  // Not moved: std::async uses it a second time if it gets no thread.
  return std::async(threaded ? std::launch::async | std::launch::deferred : std::launch::deferred,
                    task);
}

}  // namespace

absl::StatusOr<AlignedBuffer> AllocateAligned(size_t bytes) {
  // Huge pages make a direct transfer a few large requests instead of many small ones.
  constexpr size_t kHugePage = 2 << 20;
  const size_t alignment = bytes >= kHugePage ? kHugePage : kDirectAlignment;
  bytes = (std::max<size_t>(bytes, 1) + alignment - 1) / alignment * alignment;
  AlignedBuffer buffer(static_cast<char*>(std::aligned_alloc(alignment, bytes)), std::free);
  if (!buffer)
    return absl::ResourceExhaustedError("no memory for a buffer of " + FormatBytes(bytes));
  if (alignment == kHugePage) madvise(buffer.get(), bytes, MADV_HUGEPAGE);
  return buffer;
}

BlockWriter::BlockWriter(WritableFile& file, uint64_t total_bytes)
    : file_(file),
      capacity_(std::min<uint64_t>(total_bytes, kBlockBytes + kMaxPieceBytes)),
      threaded_(total_bytes > kBlockBytes) {}

absl::StatusOr<absl::Span<char>> BlockWriter::Next(size_t bytes) {
  if (block_ == nullptr || filled_ >= kBlockBytes) RETURN_IF_ERROR(StartBlock());
  if (bytes > capacity_ - filled_) return absl::InternalError("a piece overflows its block");
  return absl::MakeSpan(block_ + std::exchange(filled_, filled_ + bytes), bytes);
}

absl::Status BlockWriter::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    ASSIGN_OR_RETURN(const absl::Span<char> room, Next(std::min(bytes.size(), kMaxPieceBytes)));
    bytes.remove_prefix(bytes.copy(room.data(), room.size()));
  }
  return absl::OkStatus();
}

absl::Status BlockWriter::Finish() {
  if (block_ == nullptr) return absl::OkStatus();
  Submit({block_, filled_});
  return last_write_.get();
}

absl::Status BlockWriter::StartBlock() {
  // What lies beyond the block moves on to the next, which keeps every write aligned.
  std::string_view carried;
  const PendingIo of_other_buffer = last_write_;
  if (block_ != nullptr) {
    Submit({block_, AlignDown(filled_)});
    carried = std::string_view(block_, filled_).substr(AlignDown(filled_));
  }
  if (started_ < kBuffers) {
    ASSIGN_OR_RETURN(AlignedBuffer buffer, AllocateAligned(capacity_));
    buffers_.push_back(std::move(buffer));
  } else {
    RETURN_IF_ERROR(of_other_buffer.get());
  }
  block_ = buffers_[started_++ % kBuffers].get();
  filled_ = carried.copy(block_, carried.size());
  return absl::OkStatus();
}

void BlockWriter::Submit(std::string_view bytes) {
  last_write_ =
      After(last_write_, threaded_, [&file = file_, bytes] { return file.Append(bytes); });
}

absl::Status ReadExtents(ReadableFile& file, absl::Span<const Extent> extents,
                         absl::FunctionRef<absl::Status(size_t, std::string_view)> visit) {
  uint64_t largest = 0;
  for (const Extent& extent : extents) largest = std::max(largest, extent.bytes);
  std::vector<AlignedBuffer> buffers;
  while (buffers.size() < std::min(kBuffers, extents.size())) {
    ASSIGN_OR_RETURN(AlignedBuffer buffer, AllocateAligned(largest + 2 * kDirectAlignment));
    buffers.push_back(std::move(buffer));
  }

  std::array<PendingIo, kBuffers> reads;  // Declared after the buffers, so that they end first.
  for (size_t i = 0, queued = 0; i < extents.size(); ++i) {
    for (; queued < std::min(i + kBuffers, extents.size()); ++queued) {
      const uint64_t begin = AlignDown(extents[queued].offset);
      const uint64_t end =
          std::min(AlignUp(extents[queued].offset + extents[queued].bytes), file.size());
      const absl::Span<char> into(buffers[queued % kBuffers].get(), end - begin);
      reads[queued % kBuffers] = After(reads[(queued + 1) % kBuffers], extents.size() > 1,
                                       [&file, begin, into] { return file.Read(begin, into); });
    }
    RETURN_IF_ERROR(reads[i % kBuffers].get());
    const char* bytes = buffers[i % kBuffers].get() + extents[i].offset % kDirectAlignment;
    RETURN_IF_ERROR(visit(i, {bytes, extents[i].bytes}));
  }
  return absl::OkStatus();
}

}  // namespace relight
