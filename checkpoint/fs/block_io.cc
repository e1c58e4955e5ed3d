#include "checkpoint/fs/block_io.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "base/status_macros.h"
#include "checkpoint/fs/crc32c.h"

namespace relight {

// Runs transfers, or their checksums, in order, and none after the first that fails.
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

// One each for the disk, the checksums and the caller. More buffers, other block sizes and several
// requests at once measured no faster.
constexpr size_t kBuffers = 3;

uint64_t AlignDown(uint64_t offset) { return offset - offset % kDirectAlignment; }
uint64_t AlignUp(uint64_t offset) { return AlignDown(offset + kDirectAlignment - 1); }

}  // namespace

BlockWriter::BlockWriter(WritableFile& file, uint64_t total_bytes, Staging& staging)
    : file_(file),
      staging_(staging),
      capacity_(std::min<uint64_t>(total_bytes, kBlockBytes + kMaxPieceBytes)),
      disk_(std::make_unique<IoQueue>(total_bytes > kBlockBytes)),
      checksums_(std::make_unique<IoQueue>(total_bytes > kBlockBytes)) {}

BlockWriter::~BlockWriter() = default;

absl::StatusOr<absl::Span<char>> BlockWriter::Next(size_t bytes, uint32_t* crc32c) {
  if (block_ == nullptr || filled_ >= kBlockBytes) RETURN_IF_ERROR(StartBlock());
  if (bytes > capacity_ - filled_) return absl::InternalError("a piece overflows its block");
  char* room = block_ + std::exchange(filled_, filled_ + bytes);
  if (crc32c != nullptr) to_sum_.push_back({{room, bytes}, crc32c});
  return absl::MakeSpan(room, bytes);
}

absl::Status BlockWriter::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    ASSIGN_OR_RETURN(const absl::Span<char> room, Next(std::min(bytes.size(), kMaxPieceBytes)));
    bytes.remove_prefix(bytes.copy(room.data(), room.size()));
  }
  return absl::OkStatus();
}

absl::Status BlockWriter::Finish() {
  if (block_ != nullptr) RETURN_IF_ERROR(Submit(filled_));
  return AwaitBlocks(started_);
}

absl::Status BlockWriter::StartBlock() {
  // What lies beyond the block moves on to the next. Writes that are aligned only to a page
  // measured 30% slower.
  std::string_view carried;
  if (block_ != nullptr) {
    RETURN_IF_ERROR(Submit(kBlockBytes));
    carried = std::string_view(block_, filled_).substr(kBlockBytes);
  }
  if (started_ < kBuffers) {
    ASSIGN_OR_RETURN(AlignedBuffer buffer, staging_.Allocate(capacity_));
    buffers_.push_back(std::move(buffer));
  } else {
    RETURN_IF_ERROR(AwaitBlocks(started_ - kBuffers + 1));
  }
  block_ = buffers_[started_++ % kBuffers].get();
  filled_ = carried.copy(block_, carried.size());
  return absl::OkStatus();
}

absl::Status BlockWriter::Submit(size_t bytes) {
  RETURN_IF_ERROR(staging_.Await());
  disk_->Add([this, block = std::string_view(block_, bytes)] { return file_.Append(block); });
  checksums_->Add([pieces = std::exchange(to_sum_, {})] {
    for (const Piece& piece : pieces) *piece.crc32c = Crc32c(piece.bytes);
    return absl::OkStatus();
  });
  return absl::OkStatus();
}

absl::Status BlockWriter::AwaitBlocks(size_t count) {
  RETURN_IF_ERROR(disk_->Await(count));
  return checksums_->Await(count);
}

absl::Status ReadExtents(ReadableFile& file, absl::Span<const Extent> extents, Staging& staging,
                         absl::FunctionRef<void(size_t, std::string_view)> sum,
                         absl::FunctionRef<absl::Status(size_t, std::string_view)> visit) {
  uint64_t largest = 0;
  for (const Extent& extent : extents) largest = std::max(largest, extent.bytes);
  std::vector<AlignedBuffer> buffers;
  while (buffers.size() < std::min(kBuffers, extents.size())) {
    ASSIGN_OR_RETURN(AlignedBuffer buffer, staging.Allocate(largest + 2 * kDirectAlignment));
    buffers.push_back(std::move(buffer));
  }
  const auto bytes_of = [&](size_t i) {
    return std::string_view(buffers[i % kBuffers].get() + extents[i].offset % kDirectAlignment,
                            extents[i].bytes);
  };

  IoQueue disk(extents.size() > 1);
  IoQueue checksums(extents.size() > 1);  // It waits for `disk`, so it must end first.
  for (size_t i = 0, queued = 0; i < extents.size(); ++i) {
    for (; queued < std::min(i + kBuffers, extents.size()); ++queued) {
      const uint64_t begin = AlignDown(extents[queued].offset);
      const uint64_t end =
          std::min(AlignUp(extents[queued].offset + extents[queued].bytes), file.size());
      const absl::Span<char> into(buffers[queued % kBuffers].get(), end - begin);
      disk.Add([&file, begin, into] { return file.Read(begin, into); });
      checksums.Add([&, queued] {
        absl::Status read = disk.Await(queued + 1);
        if (read.ok()) sum(queued, bytes_of(queued));
        return read;
      });
    }
    RETURN_IF_ERROR(checksums.Await(i + 1));
    RETURN_IF_ERROR(visit(i, bytes_of(i)));
    RETURN_IF_ERROR(staging.Await());
  }
  return absl::OkStatus();
}

}  // namespace relight
