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
#include "proto/manifest/manifest.pb.h"

namespace relight {

struct LockOptions {
  std::string command;  // Shown to whoever is refused.
  // A run that spans machines takes one lock on each, by the machine's number.
  int machine = 0;
  // Without file locks, another machine's holder is dead once it has been silent this long.
  absl::Duration silence = absl::Seconds(60);
};

// Released when destroyed, or when the process ends in any way. Where other machines cannot see
// file locks, a thread of its own refreshes it every kRefreshInterval. Thread-safe.
class RunLock {
 public:
  static constexpr absl::Duration kRefreshInterval = absl::Seconds(15);

  // Creates `dir` if need be, but not in an unmounted mount point (kEnvironment). If a live run
  // holds it, the error names that run and has kind kInUse. Without file locks it may wait up to
  // `silence` to learn whether a holder on another machine is alive.
  static absl::StatusOr<std::unique_ptr<RunLock>> Acquire(FileSystem& fs, const std::string& dir,
                                                          const LockOptions& options = {});

  // The live run that holds `dir`, if any. Does not wait, and writes nothing.
  static std::optional<pb::LockHolder> Holder(FileSystem& fs, const std::string& dir,
                                              const LockOptions& options = {});

  ~RunLock();

  bool needs_refresh() const { return needs_refresh_; }
  // kInUse once a refresh has found that another run took the directory over. Never blocks.
  absl::Status ownership() const { return lost_ ? loss_ : absl::OkStatus(); }
  // Refreshes now, and gives the ownership.
  absl::Status Refresh();

 private:
  RunLock(FileSystem& fs, std::string record_path, pb::LockHolder self,
          std::unique_ptr<FileLock> lock, bool needs_refresh);

  FileSystem& fs_;
  std::string record_path_;
  pb::LockHolder self_;
  std::unique_ptr<FileLock> lock_;
  bool needs_refresh_;

  std::mutex refreshing_;
  absl::Status loss_;  // Set once, before `lost_`.
  std::atomic<bool> lost_ = false;
  absl::Notification closing_;
  std::unique_ptr<std::thread> refresher_;
};

}  // namespace relight
