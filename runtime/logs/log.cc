#include "runtime/logs/log.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"

namespace relight {
namespace {

constexpr absl::Duration kBetweenTries = absl::Seconds(10);

}  // namespace

absl::Status Log::Write(std::string_view text) {
  if (getpid() != owner_) {
    return MisuseError(absl::StrCat("a forked child cannot write to the log ", path()));
  }
  const std::lock_guard lock(mutex_);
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
}

absl::Status Log::Restore(const std::string& copy_path, std::optional<LogEnd> saved, bool resumes) {
  const std::lock_guard lock(mutex_);
  if (resumes) source_ = LogFiles::Source::kNeither;
  if (!saved) return absl::OkStatus();
  for (const auto source : {LogFiles::Source::kCopy, LogFiles::Source::kTrainersFile}) {
    const std::string& file = source == LogFiles::Source::kCopy ? copy_path : path();
    ASSIGN_OR_RETURN(const LogEnd found, MeasureLog(file, saved->bytes));
    if (found == *saved) {
      source_ = source;
      written_ = found.bytes;
      end_ = found;
      pending_.clear();
      return absl::OkStatus();
    }
  }
  Say("warning: the earlier lines of ", path(), " are neither there nor in the run directory. ",
      "The log begins anew at this step.");
  return absl::OkStatus();
}

absl::StatusOr<LogEnd> Log::Commit(const std::string& copy_path) {
  const std::lock_guard lock(mutex_);
  if (!is_live_ && (!retry_at_ || absl::Now() >= *retry_at_)) {
    const bool is_first = copy_path_.empty();
    copy_path_ = copy_path;
    if (const absl::Status opened = Reopen(); !opened.ok()) {
      if (is_first) {
        copy_path_.clear();
        return Escalate(opened, ErrorKind::kEnvironment, "cannot write the log " + path() + ": ");
      }
      Failed(opened);
    }
  }
  WritePending();
  return end_;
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
  // A full disk is no reason to stop training.
  if (const absl::Status reset = files_.Reset(copy_path_, source_, written_); !reset.ok()) {
    Failed(reset);
    return absl::OkStatus();
  }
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
