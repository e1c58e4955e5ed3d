#include "recovery/journal/reader.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/unique_fd.h"
#include "proto/json.h"
#include "recovery/journal/journal.h"

namespace relight {
namespace {

constexpr size_t kMaxLineBytes = 4 << 20;  // Above the longest command line.
constexpr size_t kHeadBytes = 128;         // They hold the first event's time.
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

UniqueFd Open(const std::string& path) {
  return UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

}  // namespace

JournalReader::JournalReader(const std::string& run_dir)
    : path_(absl::StrCat(run_dir, "/", kJournalName)) {}

bool JournalReader::KeepToLast(int64_t bytes) {
  struct stat info{};
  mid_line_ = stat(path_.c_str(), &info) == 0 && info.st_size > bytes;
  if (mid_line_) start_ = offset_ = info.st_size - bytes;
  return mid_line_;
}

absl::Status JournalReader::Read(bool may_grow, Visit visit) {
  const UniqueFd file = Open(path_);
  if (!file.valid()) return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", path_));
  std::string buffer(1 << 16, '\0');
  while (true) {
    const ssize_t size =
        TEMP_FAILURE_RETRY(pread(file.get(), buffer.data(), buffer.size(), offset_));
    if (size < 0) return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", path_));
    if (size == 0) break;
    offset_ += size;
    std::string_view rest(buffer.data(), size);
    head_.append(rest.substr(0, kHeadBytes - head_.size()));
    while (!rest.empty()) {
      const size_t end = rest.find('\n');
      if (line_.size() <= kMaxLineBytes) line_.append(rest.substr(0, end));
      if (end == std::string_view::npos) break;
      EndLine(visit);
      rest.remove_prefix(end + 1);
    }
  }
  if (!may_grow) EndLine(visit);
  return absl::OkStatus();
}

bool JournalReader::Replaced() const {
  if (head_.empty()) return false;
  const UniqueFd file = Open(path_);
  struct stat info{};
  if (!file.valid() || fstat(file.get(), &info) != 0 || info.st_size < offset_) return true;
  std::string head(head_.size(), '\0');
  return pread(file.get(), head.data(), head.size(), start_) < 0 || head != head_;
}

void JournalReader::EndLine(Visit visit) {
  const std::string_view text =
      absl::StripAsciiWhitespace(absl::StripPrefix(line_, kByteOrderMark));
  // Inside a string the quotes would be escaped.
  const bool skipped = skips_metrics_ && absl::StrContains(text, R"("metric":{)");
  if (!std::exchange(mid_line_, false) && !text.empty() && !skipped) {
    pb::Event event;
    const bool whole = line_.size() <= kMaxLineBytes && text.front() == '{' && text.back() == '}';
    if (whole && FromJson(text, event).ok() && event.body_case() != pb::Event::BODY_NOT_SET) {
      ++events_;
      visit(event);
    } else {
      ++unreadable_lines_;
    }
  }
  line_.clear();
}

}  // namespace relight
