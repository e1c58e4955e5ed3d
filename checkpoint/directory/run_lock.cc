#include "checkpoint/directory/run_lock.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <tuple>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/message.h"
#include "base/thread.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/fs/mounts.h"
#include "checkpoint/store/layout.h"
#include "proto/json.h"

namespace relight {
namespace {

constexpr absl::Duration kPause = absl::Milliseconds(50);

std::string LockPath(const std::string& dir, const LockOptions& options) {
  return JoinPath(dir,
                  options.machine == 0 ? kLockName : absl::StrCat(kLockName, "-", options.machine));
}

// Nothing unless the process is alive.
std::optional<uint64_t> StartTicks(int64_t pid) {
  std::string stat;
  std::getline(std::ifstream(absl::StrCat("/proc/", pid, "/stat")), stat, '\0');
  const std::vector<std::string> fields =
      absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ', absl::SkipEmpty());
  constexpr size_t kStartTime = 19;
  uint64_t ticks = 0;
  if (fields.size() <= kStartTime || fields[0] == "Z" ||
      !absl::SimpleAtoi(fields[kStartTime], &ticks)) {
    return std::nullopt;
  }
  return ticks;
}

pb::LockHolder Self(FileSystem& fs, const std::string& dir, const LockOptions& options) {
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  std::string boot;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot);
  pb::LockHolder self;
  self.set_format_version(kFormatVersion);
  self.set_host(ValidUtf8(host));
  self.set_pid(getpid());
  self.set_command(ValidUtf8(options.command.substr(0, 1000)));
  self.set_since_unix_ms(absl::ToUnixMillis(absl::Now()));
  self.set_pid_space(absl::StrCat(boot, " ", self.host(), " ",
                                  NameOf(RealFileSystem().Resolve("/proc/self/ns/pid"))));
  self.set_start_ticks(StartTicks(getpid()).value_or(0));
  self.set_dir(fs.Resolve(dir));
  return self;
}

bool Same(const pb::LockHolder& a, const pb::LockHolder& b) {
  return a.pid_space() == b.pid_space() && a.pid() == b.pid() &&
         a.since_unix_ms() == b.since_unix_ms();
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

// As far as one look at its record tells.
bool SeemsAlive(const pb::LockHolder& holder, const pb::LockHolder& self, absl::Duration silence) {
  if (holder.pid_space() == self.pid_space()) {
    return holder.dir() == self.dir() && StartTicks(holder.pid()) == holder.start_ticks();
  }
  return absl::Now() - absl::FromUnixMillis(holder.heartbeat_unix_ms()) < silence;
}

// The live holder, by its record alone. One on another machine proves itself by a heartbeat.
std::optional<pb::LockHolder> AwaitHolder(FileSystem& fs, const std::string& path,
                                          const pb::LockHolder& self, absl::Duration silence) {
  const absl::Time deadline = absl::Now() + silence;  // Its clock may be ahead of ours.
  const std::optional<pb::LockHolder> first = ReadHolder(fs, path, 5);
  for (auto holder = first; holder && SeemsAlive(*holder, self, silence) && absl::Now() <= deadline;
       holder = ReadHolder(fs, path, 5)) {
    if (holder->pid_space() == self.pid_space() ||
        holder->heartbeat_unix_ms() != first->heartbeat_unix_ms()) {
      return holder;
    }
    absl::SleepFor(std::min(silence / 20, absl::Seconds(1)));
  }
  return std::nullopt;
}

absl::Status InUse(const std::string& dir, const std::optional<pb::LockHolder>& holder) {
  std::string who = "another run";
  if (holder) {
    who = absl::StrCat(
        "process ", holder->pid(), " on ", Printable(holder->host()),
        holder->command().empty() ? "" : " (" + Printable(holder->command()) + ")",
        absl::FormatTime(", since %Y-%m-%d %H:%M:%S UTC",
                         absl::FromUnixMillis(holder->since_unix_ms()), absl::UTCTimeZone()));
  }
  return MakeError(
      ErrorKind::kInUse,
      absl::StrCat(dir, " is in use by ", who, ". Stop that run, or use another run directory."));
}

absl::Status WriteHeartbeat(FileSystem& fs, const std::string& path, pb::LockHolder self) {
  self.set_heartbeat_unix_ms(absl::ToUnixMillis(absl::Now()));
  return WriteWholeFile(fs, path, EncodeRecord(self));
}

absl::Status Unusable(ErrorKind kind, const std::string& dir, const absl::Status& why) {
  return MakeError(kind, absl::StrCat("cannot use the run directory ", dir, ": ", why.message()));
}

}  // namespace

absl::StatusOr<std::unique_ptr<RunLock>> RunLock::Acquire(FileSystem& fs, const std::string& dir,
                                                          const LockOptions& options) {
  if (const auto mounted = CheckMounted(fs, dir); !mounted.ok()) {
    return Unusable(ErrorKind::kEnvironment, dir, mounted);
  }
  if (const auto made = EnsureDirs(fs, dir); !made.ok())
    return Unusable(ErrorKind::kStorage, dir, made);
  const std::string record = LockPath(dir, options) + ".pb";
  const pb::LockHolder self = Self(fs, dir, options);

  auto lock = fs.TryLock(LockPath(dir, options));
  if (absl::IsUnavailable(lock.status())) {
    if (!fs.Stat(record).ok()) absl::SleepFor(4 * kPause);  // The holder has only just begun.
    return InUse(dir, ReadHolder(fs, record, 5));
  }
  if (!lock.ok() && !absl::IsUnimplemented(lock.status())) {
    return Unusable(ErrorKind::kStorage, dir, lock.status());
  }

  const bool needs_refresh = !lock.ok() || !LocksAreShared(fs, dir);
  if (needs_refresh) {
    if (const auto holder = AwaitHolder(fs, record, self, options.silence))
      return InUse(dir, holder);
  }
  // With a real lock the record only names us, and a full disk need not stop the run.
  if (const auto written = WriteHeartbeat(fs, record, self); !written.ok() && needs_refresh) {
    return Unusable(ErrorKind::kStorage, dir, written);
  }
  if (needs_refresh) {
    absl::SleepFor(kPause);  // Of two that start together, the later writer wins.
    const auto holder = ReadHolder(fs, record, 5);
    if (holder && !Same(*holder, self)) return InUse(dir, holder);
  }
  return std::unique_ptr<RunLock>(
      new RunLock(fs, record, self, lock.ok() ? *std::move(lock) : nullptr, needs_refresh));
}

std::optional<pb::LockHolder> RunLock::Holder(FileSystem& fs, const std::string& dir,
                                              const LockOptions& options) {
  const auto locked = fs.IsLocked(LockPath(dir, options));
  auto holder = ReadHolder(fs, LockPath(dir, options) + ".pb", 1);
  if (locked.value_or(false)) return holder.value_or(pb::LockHolder());
  if (locked.ok() && LocksAreShared(fs, dir)) return std::nullopt;
  if (holder && SeemsAlive(*holder, Self(fs, dir, options), options.silence)) return holder;
  return std::nullopt;
}

RunLock::RunLock(FileSystem& fs, std::string record_path, pb::LockHolder self,
                 std::unique_ptr<FileLock> lock, bool needs_refresh)
    : fs_(fs),
      record_path_(std::move(record_path)),
      self_(std::move(self)),
      lock_(std::move(lock)),
      needs_refresh_(needs_refresh) {
  if (!needs_refresh_) return;
  refresher_ = std::make_unique<std::thread>(StartThread("relight-lock", [this] {
    while (!closing_.WaitForNotificationWithTimeout(kRefreshInterval)) Refresh().IgnoreError();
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
  if (holder && Same(*holder, self_)) fs_.Remove(record_path_).IgnoreError();
}

absl::Status RunLock::Refresh() {
  const std::lock_guard lock(refreshing_);
  if (!needs_refresh_ || lost_) return ownership();
  const auto holder = ReadRecord<pb::LockHolder>(fs_, record_path_);
  if (holder.ok() && !Same(*holder, self_)) {
    loss_ = InUse(ParentOf(record_path_), *holder);
    lost_ = true;
  } else if (holder.ok() || IsDamage(holder.status())) {
    WriteHeartbeat(fs_, record_path_, self_).IgnoreError();  // The next one may succeed.
  }
  return ownership();
}

}  // namespace relight
