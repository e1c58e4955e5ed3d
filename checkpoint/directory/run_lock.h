// Keeps a second run out of a run directory.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "checkpoint/fs/file_system.h"
#include "checkpoint/fs/write_guard.h"
#include "proto/manifest/manifest.pb.h"

namespace relight {

struct LockOptions {
  std::string command;  // Shown to whoever is refused.
  // A run that spans machines takes one lock on each, by the machine's number.
  int machine = 0;
  // Another machine's holder is taken for dead once it has been silent this long.
  absl::Duration silence = absl::Seconds(60);
};

// Released when destroyed, or when the process ends in any way. Except on a local disk with file
// locks, a thread of its own refreshes it, at least every kRefreshInterval. If that stops, another
// machine may take it over, and this process can then write nothing. Thread-safe.
class RunLock {
 public:
  static constexpr absl::Duration kRefreshInterval = absl::Seconds(15);

  // Creates `dir` if need be, but not in an unmounted mount point (kEnvironment). If a live run
  // holds it, the error names that run and has kind kInUse. It may wait up to
  // `silence` to learn whether a holder on another machine is alive.
  static absl::StatusOr<std::unique_ptr<RunLock>> Acquire(FileSystem& fs, const std::string& dir,
                                                          const LockOptions& options = {});

  // The live run that holds `dir`, if any. Does not wait, and writes nothing.
  static std::optional<pb::LockHolder> Holder(FileSystem& fs, const std::string& dir,
                                              const LockOptions& options = {});

  ~RunLock();

  bool needs_refresh() const { return guard_.has_value(); }
  // Whether the last holder's machine was lost. A process that is killed lets go of its file lock.
  bool was_left_locked() const { return was_left_locked_; }
  // kInUse once a refresh has found that another run took the directory over. Never blocks.
  absl::Status ownership() const { return lost_ ? loss_ : absl::OkStatus(); }
  // Refreshes now, and gives the ownership.
  absl::Status Refresh();

 private:
  class Claim;

  RunLock(FileSystem& fs, std::string record_path, pb::LockHolder self,
          std::unique_ptr<FileLock> lock, bool needs_refresh);

  FileSystem& fs_;
  std::string record_path_;
  pb::LockHolder self_;
  std::unique_ptr<FileLock> lock_;
  std::optional<WriteGuard> guard_;
  bool was_left_locked_ = false;

  std::mutex refreshing_;
  absl::Status loss_;  // Set once, before `lost_`.
  std::atomic<bool> lost_ = false;
  absl::Notification closing_;
  std::unique_ptr<std::thread> refresher_;
};

}  // namespace relight
