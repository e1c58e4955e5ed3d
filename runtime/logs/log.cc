#include "runtime/logs/log.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"

namespace relight {
namespace {

constexpr absl::Duration kBetweenTries = absl::Seconds(10);
constexpr size_t kMostUnwrittenInMark = 128 << 10;  // Every snapshot carries them.

// Whether a text with the end `found` is all that `saved` does not carry itself.
bool Completes(LogEnd found, const LogMark& saved) {
  found.Add(saved.unwritten);
  return found == saved.end;
}

}  // namespace

absl::Status Log::Write(std::string_view text) {
  if (getpid() != owner_) {
    return MisuseError(absl::StrCat("a forked child cannot write to the log ", path()));
  }
  const std::lock_guard lock(mutex_);
  if (successor_) return successor_->Write(text);
  if (discards_) return absl::OkStatus();
  pending_ += text;
  end_.Add(text);
  if (text.find('\n') != std::string_view::npos) WritePending();
  return absl::OkStatus();
}

void Log::Flush() {
  if (getpid() != owner_) return;
  const std::lock_guard lock(mutex_);
  WritePending();
}

void Log::Finish() {
  if (getpid() != owner_) return;
  const std::lock_guard lock(mutex_);
  if (retry_at_ || (is_live_ && !files_.IsUntouched(written_))) {
    if (const absl::Status opened = Reopen(); !opened.ok()) Failed(opened);
  }
  WritePending();
  if (retry_at_ && !pending_.empty()) {
    Say("warning: the run ends without the last ", FormatBytes(pending_.size()), " of ", path(),
        ".");
  }
}

void Log::HandOver(std::shared_ptr<Log> successor) {
  if (getpid() != owner_) return;
  const std::lock_guard lock(mutex_);
  WritePending();
  is_live_ = false;
  files_.Close();
  successor_ = std::move(successor);
}

absl::StatusOr<bool> Log::RestoreFromFiles(const std::string& copy_path, const LogMark& saved) {
  const std::lock_guard lock(mutex_);
  for (const auto source : {LogFiles::Source::kCopy, LogFiles::Source::kTrainersFile}) {
    const std::string& file = source == LogFiles::Source::kCopy ? copy_path : path();
    ASSIGN_OR_RETURN(const LogEnd found,
                     MeasureLog(file, saved.end.bytes - saved.unwritten.size()));
    if (!Completes(found, saved)) continue;
    source_ = source;
    written_ = found.bytes;
    pending_ = saved.unwritten;
    end_ = saved.end;
    return true;
  }
  return false;
}

bool Log::RestoreFromText(std::string text, const LogMark& saved) {
  const std::lock_guard lock(mutex_);
  text.resize(std::min<uint64_t>(text.size(), saved.end.bytes - saved.unwritten.size()));
  LogEnd found;
  found.Add(text);
  if (!Completes(found, saved)) return false;
  pending_ = std::move(text) + saved.unwritten;
  end_ = saved.end;
  return true;
}

void Log::BeginAnew() {
  const std::lock_guard lock(mutex_);
  source_ = LogFiles::Source::kNeither;
}

absl::Status Log::Commit(const std::string& copy_path) {
  const std::lock_guard lock(mutex_);
  if (!is_live_ && (!retry_at_ || absl::Now() >= *retry_at_)) {
    const bool is_first = copy_path_.empty();
    copy_path_ = copy_path;
    if (const absl::Status opened = Reopen(); !opened.ok()) {
      // A full disk is no reason to stop training.
      if (is_first && !absl::IsResourceExhausted(opened)) {
        copy_path_.clear();
        return Escalate(opened, ErrorKind::kEnvironment, "cannot write the log " + path() + ": ");
      }
      Failed(opened);
    }
  }
  WritePending();
  return absl::OkStatus();
}

LogMark Log::Mark() {
  const std::lock_guard lock(mutex_);
  return {end_, pending_.size() <= kMostUnwrittenInMark ? pending_ : ""};
}

bool Log::FitsInMark() {
  const std::lock_guard lock(mutex_);
  return pending_.size() <= kMostUnwrittenInMark / 2;  // Other threads may write meanwhile.
}

void Log::Remember() {
  const std::lock_guard lock(mutex_);
  remembered_ = end_;
}

void Log::GoBack() {
  const std::lock_guard lock(mutex_);
  end_ = remembered_;
  if (end_.bytes < written_) {
    written_ = end_.bytes;
    is_live_ = false;
  }
  pending_.resize(end_.bytes - written_);
}

void Log::SetDiscarding(bool discards) {
  const std::lock_guard lock(mutex_);
  discards_ = discards;
}

void Log::WritePending() {
  if (!is_live_ || pending_.empty()) return;
  if (const absl::Status status = files_.Append(pending_); !status.ok()) return Failed(status);
  written_ += pending_.size();
  pending_.clear();
  retry_at_.reset();
}

absl::Status Log::Reopen() {
  RETURN_IF_ERROR(files_.Open());
  RETURN_IF_ERROR(files_.Reset(copy_path_, source_, written_));
  source_ = LogFiles::Source::kCopy;
  is_live_ = true;
  return absl::OkStatus();
}

void Log::Failed(const absl::Status& status) {
  if (!retry_at_) {
    Say("warning: cannot write the log ", path(), ": ", status.message(),
        ". Its lines wait in memory.");
  }
  is_live_ = false;
  retry_at_ = absl::Now() + kBetweenTries;
}

}  // namespace relight
