// Keeps the mirror of a run with no supervisor up to date, so that training does not wait for it.
#pragma once

#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "absl/time/time.h"
#include "checkpoint/directory/run_directory.h"

namespace relight {

// One pass at a time, on a thread of its own. Thread-safe.
class BackgroundMirror {
 public:
  explicit BackgroundMirror(FileSystem& fs) : fs_(fs) {}
  ~BackgroundMirror() { Finish(); }

  // Asks for a pass that begins after this call. `saved` is the newest checkpoint.
  void Request(const RunDirectory& directory, const pb::StateId& saved);
  // Returns once the passes that were asked for have ended. They are no longer paced.
  void Finish();

 private:
  struct Wanted {
    RunDirectory directory;
    pb::StateId saved;
  };

  void Work();

  FileSystem& fs_;
  const pid_t process_ = getpid();
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Wanted> wanted_;
  bool finishing_ = false;
  std::thread thread_;
};

}  // namespace relight
