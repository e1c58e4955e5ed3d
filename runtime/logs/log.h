// One tracked log: the text so far, which can go back to where it stood at a saved state.
#pragma once

#include <unistd.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "runtime/logs/log_files.h"

namespace relight {

// What a state knows of a log.
struct LogMark {
  LogEnd end;
  std::string unwritten;  // The last of those bytes, if no file had them yet.

  bool operator==(const LogMark& other) const {
    return end == other.end && unwritten == other.unwritten;
  }
};

// Text waits in memory until Commit, so a process that commits no state changes no file. After
// that, each line is written at once. Thread-safe.
class Log {
 public:
  explicit Log(std::string path) : files_(std::move(path)) {}
  const std::string& path() const { return files_.path(); }

  absl::Status Write(std::string_view text);
  // Writes an unfinished line too.
  void Flush();
  // The same as its run closes, and mends a file that was removed or changed meanwhile. Later,
  // another run may have it.
  void Finish();
  // After that, for a later run with the same file. A notebook's logger may still hold this one.
  void HandOver(std::shared_ptr<Log> successor);

  // These three only read. What was written so far is the header, which a saved log has already.
  // The first two say whether they have found the saved text.
  absl::StatusOr<bool> RestoreFromFiles(const std::string& copy_path, const LogMark& saved);
  bool RestoreFromText(std::string text, const LogMark& saved);
  // For a run that resumes without that text.
  void BeginAnew();

  // Makes the files hold the text so far.
  absl::Status Commit(const std::string& copy_path);
  LogMark Mark();
  // Whether a mark has room for all that no file has.
  bool FitsInMark();

  void Remember();
  // To the last Remember.
  void GoBack();
  void SetDiscarding(bool discards);

 private:
  void WritePending();
  absl::Status Reopen();
  void Failed(const absl::Status& status);

  const pid_t owner_ = getpid();
  std::mutex mutex_;
  std::shared_ptr<Log> successor_;
  LogFiles files_;
  std::string copy_path_;
  LogFiles::Source source_ = LogFiles::Source::kCopy;
  // The text is the first `written_` bytes of the source, and then `pending_`.
  uint64_t written_ = 0;
  std::string pending_;
  LogEnd end_;
  LogEnd remembered_;
  bool discards_ = false;
  bool is_live_ = false;                // The files hold exactly what is written.
  std::optional<absl::Time> retry_at_;  // After a write has failed.
};

}  // namespace relight
