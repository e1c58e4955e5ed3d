#include "recovery/process/capped_log.h"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <system_error>

namespace relight {

void CappedLog::Open(const std::string& path) {
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  file_.reset(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  file_bytes_ = flushed_bytes_ = 0;
  Flush();
}

void CappedLog::Append(std::string_view bytes) {
  kept_.Append(bytes);
  if (file_.valid() && !next_flush_.active()) {
    next_flush_ = loop_.After(absl::Milliseconds(200), [this] { Flush(); });
  }
}

void CappedLog::Flush() {
  next_flush_ = {};
  const uint64_t fresh = kept_.total_bytes() - flushed_bytes_;
  if (!file_.valid() || fresh == 0) return;
  const std::string_view tail = kept_.tail();
  bool written = false;
  if (fresh <= tail.size() && file_bytes_ + fresh <= kHeadBytes + 2 * kTailBytes) {
    written = Put(tail.substr(tail.size() - fresh));
  } else {
    file_bytes_ = std::min<uint64_t>(flushed_bytes_, kept_.head().size());
    written = Put(std::string_view(kept_.head()).substr(file_bytes_)) && Put(kept_.Gap()) &&
              Put(tail) && ftruncate(file_.get(), static_cast<off_t>(file_bytes_)) == 0;
  }
  flushed_bytes_ = written ? kept_.total_bytes() : 0;
}

bool CappedLog::Put(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(file_bytes_));
    if (written <= 0) return false;
    file_bytes_ += written;
    bytes.remove_prefix(written);
  }
  return true;
}

}  // namespace relight
