#include "recovery/process/capped_log.h"

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <mutex>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/unique_fd.h"
#include "recovery/process/head_and_tail.h"

namespace relight {
namespace {

constexpr int kLogsKept = 50;

std::string PathOf(const std::string& folder, int number, std::string_view kind = "log") {
  return absl::StrFormat("%s/attempt-%04d.%s", folder, number, kind);
}

int LastNumberIn(const std::string& folder) {
  int last = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end;
       it.increment(error)) {
    const std::string name = it->path().filename();
    std::string_view digits = name;
    int number = 0;
    if (absl::ConsumePrefix(&digits, "attempt-") && absl::ConsumeSuffix(&digits, ".log") &&
        digits.size() < 10 && absl::SimpleAtoi(digits, &number)) {
      last = std::max(last, number);
    }
  }
  return last;
}

}  // namespace

// The methods are for the file thread.
struct CappedLog::File {
  void Open(const std::string& folder) {
    std::error_code ignored;
    std::filesystem::create_directories(folder, ignored);
    const int number = LastNumberIn(folder) + 1;
    for (const char* kind : {"log", "stacks"}) {
      if (number <= kLogsKept) break;
      std::filesystem::remove(PathOf(folder, number - kLogsKept, kind), ignored);
    }
    stacks_path = PathOf(folder, number, "stacks");
    fd.reset(open(PathOf(folder, number).c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
    file_bytes = flushed_bytes = 0;
    Write();
  }

  void Write() {
    write_queued = false;
    std::unique_lock lock(mutex);
    const uint64_t total = kept.total_bytes();
    const uint64_t fresh = total - flushed_bytes;
    if (!fd.valid() || fresh == 0) return;
    const std::string_view tail = kept.tail();
    const bool appends = fresh <= tail.size() && file_bytes + fresh <= kHeadBytes + 2 * kTailBytes;
    if (!appends) file_bytes = std::min<uint64_t>(flushed_bytes, kept.head().size());
    const std::string bytes =
        appends ? std::string(tail.substr(tail.size() - fresh)) : kept.Text().substr(file_bytes);
    lock.unlock();
    const bool written =
        Put(bytes) && (appends || ftruncate(fd.get(), static_cast<off_t>(file_bytes)) == 0);
    flushed_bytes = written ? total : 0;
  }

  bool Put(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t written =
          pwrite(fd.get(), bytes.data(), bytes.size(), static_cast<off_t>(file_bytes));
      if (written <= 0) return false;
      file_bytes += written;
      bytes.remove_prefix(written);
    }
    return true;
  }

  std::mutex mutex;  // Guards `kept`, and is never held during I/O.
  HeadAndTail kept{kHeadBytes, kTailBytes};
  std::atomic<bool> write_queued = false;
  UniqueFd fd;
  std::string stacks_path;
  size_t file_bytes = 0;
  uint64_t flushed_bytes = 0;  // How much of the output the file accounts for.
};

CappedLog::CappedLog(EventLoop& loop, FileThread& files)
    : loop_(loop), files_(files), file_(std::make_shared<File>()) {}

// Closing a file can stall too.
CappedLog::~CappedLog() {
  files_.Post([file = std::move(file_)] { file->Write(); });
}

void CappedLog::OpenIn(const std::string& folder) {
  if (std::exchange(folder_, folder) == folder) return;
  files_.Post([file = file_, folder] { file->Open(folder); });
}

void CappedLog::GoOnIn(const std::string& folder) {
  if (is_open() && folder != folder_) {
    files_.Post([file = std::exchange(file_, std::make_shared<File>())] { file->Write(); });
  }
  OpenIn(folder);
}

void CappedLog::Append(std::string_view bytes) {
  const std::lock_guard lock(file_->mutex);
  file_->kept.Append(bytes);
  if (!folder_.empty() && !next_flush_.active()) {
    next_flush_ = loop_.After(absl::Milliseconds(200), [this] { Flush(); });
  }
}

void CappedLog::Flush() {
  next_flush_ = {};
  if (!file_->write_queued.exchange(true)) files_.Post([file = file_] { file->Write(); });
}

absl::StatusOr<std::string> CappedLog::WriteStacks(std::string text) {
  return files_.Wait([file = file_, text = std::move(text)]() -> absl::StatusOr<std::string> {
    const std::string& path = file->stacks_path;
    const UniqueFd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
    if (write(fd.get(), text.data(), text.size()) < 0) return absl::ErrnoToStatus(errno, path);
    return path;
  });
}

std::string CappedLog::NewestIn(const std::string& folder) {
  return PathOf(folder, LastNumberIn(folder));
}

}  // namespace relight
