#include "checkpoint/directory/lock_holder.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <optional>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/message.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/store/layout.h"
#include "proto/json.h"

namespace relight {
namespace {

constexpr char kSupervisorVariable[] = "_RELIGHT_LOCK_HOLDER";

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

pb::LockHolder ThisProcess() {
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  std::string boot;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot);
  pb::LockHolder self;
  self.set_host(ValidUtf8(host));
  self.set_pid(getpid());
  self.set_pid_space(absl::StrCat(boot, " ", self.host(), " ",
                                  NameOf(RealFileSystem().Resolve("/proc/self/ns/pid"))));
  self.set_start_ticks(StartTicks(getpid()).value_or(0));
  return self;
}

std::string TakenName(const pb::LockHolder& holder) {
  const uint32_t process =
      Crc32c(absl::StrCat(holder.pid_space(), " ", holder.pid(), " ", holder.start_ticks()));
  return absl::StrCat(kLockName, ".taken-", absl::Hex(process, absl::kZeroPad8));
}

}  // namespace

bool IsOnLocalDisk(FileSystem& fs, const std::string& dir) {
  // An unknown type only costs a heartbeat.
  constexpr std::string_view kLocal[] = {"ext2", "ext3",    "ext4",  "xfs",    "btrfs",
                                         "zfs",  "overlay", "tmpfs", "fuseblk"};
  return absl::c_linear_search(kLocal, fs.MountOf(dir).type);
}

pb::LockHolder DescribeSelf(FileSystem& fs, const std::string& dir, const std::string& command) {
  pb::LockHolder self = ThisProcess();
  self.set_format_version(kFormatVersion);
  self.set_command(ValidUtf8(command.substr(0, 1000)));
  self.set_since_unix_ms(absl::ToUnixMillis(absl::Now()));
  self.set_dir(fs.Resolve(dir));
  return self;
}

bool IsSameHolder(const pb::LockHolder& a, const pb::LockHolder& b) {
  return IsOnSameMachine(a, b) && a.pid() == b.pid() && a.since_unix_ms() == b.since_unix_ms();
}

bool IsOnSameMachine(const pb::LockHolder& holder, const pb::LockHolder& self) {
  return holder.pid_space() == self.pid_space();
}

bool IsRunning(const pb::LockHolder& holder) {
  return StartTicks(holder.pid()) == holder.start_ticks();
}

bool SeemsAlive(const pb::LockHolder& holder, const pb::LockHolder& self, absl::Duration silence) {
  if (IsOnSameMachine(holder, self)) {
    return holder.dir() == self.dir() && IsRunning(holder);
  }
  return absl::Now() - absl::FromUnixMillis(holder.heartbeat_unix_ms()) < silence;
}

absl::Status InUseError(const std::string& dir, const pb::LockHolder& holder) {
  std::string who = "another run";
  if (!holder.host().empty()) {
    who = absl::StrCat(
        "process ", holder.pid(), " on ", Printable(holder.host()),
        holder.command().empty() ? "" : " (" + Printable(holder.command()) + ")",
        absl::FormatTime(", since %Y-%m-%d %H:%M:%S UTC",
                         absl::FromUnixMillis(holder.since_unix_ms()), absl::UTCTimeZone()));
  }
  return MakeError(
      ErrorKind::kInUse,
      absl::StrCat(dir, " is in use by ", who, ". Stop that run, or use another run directory."));
}

std::string TakenPath(const std::string& dir, const pb::LockHolder& holder) {
  return JoinPath(dir, TakenName(holder));
}

void NameSupervisorToChildren() {
  setenv(kSupervisorVariable, TakenName(ThisProcess()).c_str(), 1);
}

std::unique_ptr<WriteGuard> GuardForSupervisor(const std::string& dir) {
  const char* name = std::getenv(kSupervisorVariable);
  if (name == nullptr || dir.empty() || IsOnLocalDisk(RealFileSystem(), dir)) return nullptr;
  return std::make_unique<WriteGuard>(JoinPath(dir, name));
}

}  // namespace relight
