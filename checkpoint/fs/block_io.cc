#include "checkpoint/fs/block_io.h"

#include <sys/mman.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/message.h"
#include "base/status_macros.h"

namespace relight {

// Runs transfers in order, and none after the first that fails.
class IoQueue {
 public:
  using Transfer = std::function<absl::Status()>;

  // Without a thread, each transfer runs when it is added.
  explicit IoQueue(bool threaded) {
    try {
      if (threaded) thread_ = std::thread([this] { Work(); });
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): slower, but it works.
    }
  }

  ~IoQueue() {
    if (!thread_.joinable()) return;
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      closing_ = true;
    }
    changed_.notify_all();
    thread_.join();
  }

  void Add(Transfer transfer) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (thread_.joinable()) {
      waiting_.push_back(std::move(transfer));
      changed_.notify_all();
    } else if (status_.ok()) {
      status_ = transfer();
      ++finished_;
    }
  }

  // Waits for the first `count` transfers.
  absl::Status Await(size_t count) {
    std::unique_lock<std::mutex> lock(mutex_);
    changed_.wait(lock, [&] { return finished_ >= count || !status_.ok(); });
    return status_;
  }

 private:
  void Work() {
    std::unique_lock<std::mutex> lock(mutex_);
    while (status_.ok()) {
      changed_.wait(lock, [&] { return closing_ || !waiting_.empty(); });
      if (closing_) return;
      const Transfer transfer = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      absl::Status status = transfer();
      lock.lock();
      status_ = std::move(status);
      ++finished_;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Transfer> waiting_;
  size_t finished_ = 0;
  absl::Status status_;
  bool closing_ = false;
  std::thread thread_;
};

namespace {

// One for the disk and one for the caller. A third measured slower.
constexpr size_t kBuffers = 2;

uint64_t AlignDown(uint64_t offset) { return offset - offset % kDirectAlignment; }
uint64_t AlignUp(uint64_t offset) { return AlignDown(offset + kDirectAlignment - 1); }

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
      queue_(std::make_unique<IoQueue>(total_bytes > kBlockBytes)) {}

BlockWriter::~BlockWriter() = default;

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
  if (block_ != nullptr) Submit({block_, filled_});
  return queue_->Await(started_);
}

absl::Status BlockWriter::StartBlock() {
  // What lies beyond the block moves on to the next, which keeps every write aligned.
  std::string_view carried;
  if (block_ != nullptr) {
    Submit({block_, AlignDown(filled_)});
    carried = std::string_view(block_, filled_).substr(AlignDown(filled_));
  }
  if (started_ < kBuffers) {
    ASSIGN_OR_RETURN(AlignedBuffer buffer, AllocateAligned(capacity_));
    buffers_.push_back(std::move(buffer));
  } else {
    RETURN_IF_ERROR(queue_->Await(started_ - kBuffers + 1));
  }
  block_ = buffers_[started_++ % kBuffers].get();
  filled_ = carried.copy(block_, carried.size());
  return absl::OkStatus();
}

void BlockWriter::Submit(std::string_view bytes) {
  queue_->Add([this, bytes] { return file_.Append(bytes); });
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

  IoQueue queue(extents.size() > 1);
  for (size_t i = 0, queued = 0; i < extents.size(); ++i) {
    for (; queued < std::min(i + kBuffers, extents.size()); ++queued) {
      const uint64_t begin = AlignDown(extents[queued].offset);
      const uint64_t end =
          std::min(AlignUp(extents[queued].offset + extents[queued].bytes), file.size());
      const absl::Span<char> into(buffers[queued % kBuffers].get(), end - begin);
      queue.Add([&file, begin, into] { return file.Read(begin, into); });
    }
    RETURN_IF_ERROR(queue.Await(i + 1));
    const char* bytes = buffers[i % kBuffers].get() + extents[i].offset % kDirectAlignment;
    RETURN_IF_ERROR(visit(i, {bytes, extents[i].bytes}));
  }
  return absl::OkStatus();
}

}  // namespace relight
