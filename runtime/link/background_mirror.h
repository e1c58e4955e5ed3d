// Keeps the mirror of a run with no supervisor up to date, so that training does not wait for it.
#pragma once

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "absl/time/time.h"
#include "checkpoint/directory/run_directory.h"

namespace relight {

// One pass at a time, on a thread of its own. A mount can hold that for good, so this must
// live as long as the process. Thread-safe.
class BackgroundMirror {
 public:
  explicit BackgroundMirror(FileSystem& fs) : fs_(fs) {}

  // Asks for a pass that begins after this call. `saved` is the newest checkpoint. What goes wrong
  // in a `last` pass is the caller's to report.
  void Request(const RunDirectory& directory, const std::optional<pb::StateId>& saved,
               bool last = false);
  // Waits for the passes that were asked for, which are no longer paced, and gives the last one's
  // result. After `limit` it gives them up, with DeadlineExceeded.
  MirrorResult Finish(absl::Duration limit);

 private:
  struct Wanted {
    RunDirectory directory;
    std::optional<pb::StateId> saved;
    bool last;
  };

  void Work();

  FileSystem& fs_;
  const pid_t process_ = getpid();
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Wanted> wanted_;
  MirrorResult result_;
  bool working_ = false;
  bool finishing_ = false;
  std::atomic<bool> given_up_ = false;  // The pass that is under way.
};

}  // namespace relight
