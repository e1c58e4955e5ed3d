#include "checkpoint/directory/run_lock.h"

#include <unistd.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "base/thread.h"
#include "checkpoint/directory/lock_holder.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/fs/mounts.h"
#include "checkpoint/store/layout.h"

namespace relight {
namespace {

constexpr absl::Duration kPause = absl::Milliseconds(50);
constexpr absl::Duration kFirstRefreshInterval = absl::Seconds(1);
constexpr absl::Duration kLookInterval = absl::Milliseconds(250);

std::string LockPath(const std::string& dir, const LockOptions& options) {
  return JoinPath(dir,
                  options.machine == 0 ? kLockName : absl::StrCat(kLockName, "-", options.machine));
}

// The record is rewritten in place, since Drive can undo a rename, so a read may get half of one.
std::optional<pb::LockHolder> ReadHolder(FileSystem& fs, const std::string& path, int tries) {
  while (true) {
    auto holder = ReadRecord<pb::LockHolder>(fs, path);
    if (holder.ok()) return *std::move(holder);
    if (absl::IsNotFound(holder.status()) || --tries == 0) return std::nullopt;
    absl::SleepFor(kPause);
  }
}

bool LocksAreShared(FileSystem& fs, const std::string& dir) {
  const Mount mount = fs.MountOf(dir);
  return !mount.is_fuse() && !mount.local_locks;
}

absl::Status WriteHeartbeat(FileSystem& fs, const std::string& path, pb::LockHolder self) {
  self.set_heartbeat_unix_ms(absl::ToUnixMillis(absl::Now()));
  return WriteWholeFile(fs, path, EncodeRecord(self));
}

absl::Status Unusable(ErrorKind kind, const std::string& dir, const absl::Status& why) {
  return MakeError(kind, absl::StrCat("cannot use the run directory ", dir, ": ", why.message()));
}

}  // namespace

// One try for a lock.
class RunLock::Claim {
 public:
  Claim(FileSystem& fs, const std::string& dir, const LockOptions& options)
      : fs_(fs),
        dir_(dir),
        path_(LockPath(dir, options)),
        record_(path_ + ".pb"),
        silence_(options.silence),
        self_(DescribeSelf(fs, dir, options.command)),
        is_local_(IsOnLocalDisk(fs, dir)),
        locks_are_shared_(LocksAreShared(fs, dir)),
        lock_(fs.TryLock(path_)) {}

  absl::StatusOr<std::unique_ptr<RunLock>> Make() && {
    if (is_held() && is_local_) {
      if (!fs_.Stat(record_).ok()) absl::SleepFor(4 * kPause);  // The holder has only just begun.
      return InUse();
    }
    if (!lock_.ok() && !is_held() && !absl::IsUnimplemented(lock_.status())) {
      return Unusable(ErrorKind::kStorage, dir_, lock_.status());
    }
    const bool needs_refresh = !is_local_ || !lock_.ok();
    self_.set_keeps_heartbeat(needs_refresh);
    if (needs_refresh) RETURN_IF_ERROR(EndLastHolder());

    // With a lock that all can see, a full disk need not stop the run.
    if (const auto written = WriteHeartbeat(fs_, record_, self_); !written.ok() && !is_alone()) {
      return Unusable(ErrorKind::kStorage, dir_, written);
    }
    if (!is_alone()) {
      absl::SleepFor(kPause);  // Of two that start together, the later writer wins.
      const auto holder = ReadHolder(fs_, record_, 5);
      if (holder && !IsSameHolder(*holder, self_)) return InUseError(dir_, *holder);
    }
    const bool was_left_locked = is_held();
    if (was_left_locked) RETURN_IF_ERROR(ReplaceLockFile());
    std::unique_ptr<RunLock> made(
        new RunLock(fs_, record_, self_, lock_.ok() ? *std::move(lock_) : nullptr, needs_refresh));
    made->was_left_locked_ = was_left_locked;
    return made;
  }

 private:
  bool is_held() const { return absl::IsUnavailable(lock_.status()); }
  bool is_alone() const { return lock_.ok() && locks_are_shared_; }
  absl::Status InUse() const {
    return InUseError(dir_, ReadHolder(fs_, record_, 5).value_or(pb::LockHolder()));
  }

  // On OK, whoever had the lock last is dead or can write no more.
  absl::Status EndLastHolder() {
    for (const bool has_rival : {false, true}) {
      ASSIGN_OR_RETURN(const std::optional<pb::LockHolder> last, AwaitSilence(has_rival));
      if (!is_held() && (!last || IsOnSameMachine(*last, self_))) break;
      // Of those who have waited together, one can create this. The others then see its heartbeat.
      const absl::Status taken = fs_.MakeDir(TakenPath(dir_, last.value_or(pb::LockHolder())));
      if (taken.ok() || is_alone()) break;
      if (!absl::IsAlreadyExists(taken)) return Unusable(ErrorKind::kStorage, dir_, taken);
    }
    fs_.Remove(TakenPath(dir_, self_)).IgnoreError();  // This process may have lost it before.
    return absl::OkStatus();
  }

  // Gives the last holder's record, or kInUse as soon as it shows a sign of life.
  absl::StatusOr<std::optional<pb::LockHolder>> AwaitSilence(bool has_rival) {
    const absl::Time began = absl::Now();
    const std::optional<pb::LockHolder> first = ReadHolder(fs_, record_, 5);
    bool told = false;
    for (auto holder = first;; holder = ReadAgain(holder)) {
      if (is_alone()) return holder;
      if (holder && IsAlive(*holder, first)) return InUseError(dir_, *holder);
      // Its clock may be ahead of ours, or behind: against a file lock, ours must see a beat
      // missed.
      const absl::Duration watched = absl::Now() - began;
      const bool is_silent =
          watched > silence_ || (holder ? !SeemsAlive(*holder, self_, silence_) : !is_held());
      if (is_silent && (watched > silence_ / 3 || !(is_held() || has_rival))) return holder;
      if (holder && watched > kRefreshInterval / 3 && !std::exchange(told, true)) {
        Say("waiting up to ", TimeWords(silence_), " to learn whether the run on ",
            Printable(holder->host()), " is still alive in ", dir_);
      }
      absl::SleepFor(std::min(silence_ / 20, kLookInterval));
      if (!is_held()) continue;
      if (auto freed = fs_.TryLock(path_); freed.ok()) lock_ = std::move(freed);
    }
  }

  // A heartbeat that stalls half-way leaves the record empty, and its writer is still the holder.
  std::optional<pb::LockHolder> ReadAgain(const std::optional<pb::LockHolder>& before) const {
    const std::optional<pb::LockHolder> now = ReadHolder(fs_, record_, 5);
    return now || !fs_.Stat(record_).ok() ? now : before;
  }

  bool IsAlive(const pb::LockHolder& holder, const std::optional<pb::LockHolder>& before) const {
    if (IsOnSameMachine(holder, self_)) {
      // A file lock is not copied with its directory, so this is the same one by another path.
      return is_held() ? IsRunning(holder) : SeemsAlive(holder, self_, silence_);
    }
    if (is_held() && locks_are_shared_ && !holder.keeps_heartbeat()) return true;
    return !before || holder.heartbeat_unix_ms() != before->heartbeat_unix_ms();
  }

  // A file server may keep a dead machine's lock for a day, but only on the old file.
  absl::Status ReplaceLockFile() {
    const absl::Status removed = fs_.Remove(path_);
    lock_ = fs_.TryLock(path_);
    if (lock_.ok()) return absl::OkStatus();
    if (is_held() && removed.ok()) return InUse();
    return Unusable(ErrorKind::kStorage, dir_, removed.ok() ? lock_.status() : removed);
  }

  FileSystem& fs_;
  const std::string dir_;
  const std::string path_;
  const std::string record_;
  const absl::Duration silence_;
  pb::LockHolder self_;
  const bool is_local_;
  const bool locks_are_shared_;
  absl::StatusOr<std::unique_ptr<FileLock>> lock_;
};

absl::StatusOr<std::unique_ptr<RunLock>> RunLock::Acquire(FileSystem& fs, const std::string& dir,
                                                          const LockOptions& options) {
  if (const auto mounted = CheckMounted(fs, dir); !mounted.ok()) {
    return Unusable(ErrorKind::kEnvironment, dir, mounted);
  }
  if (const auto made = EnsureDirs(fs, dir); !made.ok())
    return Unusable(ErrorKind::kStorage, dir, made);
  return Claim(fs, dir, options).Make();
}

std::optional<pb::LockHolder> RunLock::Holder(FileSystem& fs, const std::string& dir,
                                              const LockOptions& options) {
  const auto locked = fs.IsLocked(LockPath(dir, options));
  auto holder = ReadHolder(fs, LockPath(dir, options) + ".pb", 1);
  if (locked.value_or(false)) {
    if (!holder || !holder->keeps_heartbeat() || IsOnLocalDisk(fs, dir))
      return holder.value_or(pb::LockHolder());
  } else if (locked.ok() && LocksAreShared(fs, dir)) {
    return std::nullopt;
  }
  if (holder && SeemsAlive(*holder, DescribeSelf(fs, dir, ""), options.silence)) return holder;
  return std::nullopt;
}

RunLock::RunLock(FileSystem& fs, std::string record_path, pb::LockHolder self,
                 std::unique_ptr<FileLock> lock, bool needs_refresh)
    : fs_(fs),
      record_path_(std::move(record_path)),
      self_(std::move(self)),
      lock_(std::move(lock)) {
  if (!needs_refresh) return;
  guard_.emplace(TakenPath(ParentOf(record_path_), self_));
  refresher_ = std::make_unique<std::thread>(StartThread("relight-lock", [this] {
    // Often at first, while the job's other machines are waiting for a sign of life.
    for (absl::Duration wait = kFirstRefreshInterval;
         !closing_.WaitForNotificationWithTimeout(wait);
         wait = std::min(wait * 1.25, kRefreshInterval)) {
      Refresh().IgnoreError();
    }
  }));
}

// The lock file itself stays: with it removed, two runs could each lock a file of that name.
RunLock::~RunLock() {
  if (getpid() != self_.pid()) {
    std::ignore = refresher_.release();  // A forked child has neither the lock nor the thread.
    return;
  }
  closing_.Notify();
  if (refresher_ != nullptr) refresher_->join();
  const auto holder = ReadHolder(fs_, record_path_, 1);
  if (holder && IsSameHolder(*holder, self_)) fs_.Remove(record_path_).IgnoreError();
}

absl::Status RunLock::Refresh() {
  const std::lock_guard lock(refreshing_);
  if (!needs_refresh() || lost_) return ownership();
  const std::string dir = ParentOf(record_path_);
  const auto holder = ReadRecord<pb::LockHolder>(fs_, record_path_);
  // A predecessor that was paused in the middle of a heartbeat may have finished it since.
  const bool has_successor =
      holder.ok() && !IsSameHolder(*holder, self_) && !fs_.Stat(TakenPath(dir, *holder)).ok();
  if (has_successor) fs_.MakeDir(TakenPath(dir, self_)).IgnoreError();  // For our helpers.
  if (has_successor || fs_.Stat(TakenPath(dir, self_)).ok()) {
    loss_ = has_successor
                ? InUseError(dir, *holder)
                : MakeError(ErrorKind::kInUse,
                            absl::StrCat("another run has taken ", dir,
                                         " over, since this one was silent for too long"));
    lost_ = true;
  } else if (holder.ok() || IsDamage(holder.status())) {
    WriteHeartbeat(fs_, record_path_, self_).IgnoreError();  // The next one may succeed.
  }
  return ownership();
}

}  // namespace relight
