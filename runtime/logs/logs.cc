#include "runtime/logs/logs.h"

#include <fcntl.h>

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/store/layout.h"
#include "checkpoint/store/log_folder.h"
#include "proto/json.h"
#include "runtime/logs/log_path.h"

namespace relight {
namespace {

// In a state's environment, as "log train.csv": "120 bytes, crc32c 0a1b2c3d". Bytes that no file
// had yet follow in C's escapes, as in ", ending in 7,0.25\n".
constexpr char kKeyPrefix[] = "log ";
constexpr char kBeforeCrc[] = " bytes, crc32c ";
constexpr char kBeforeUnwritten[] = ", ending in ";

std::string CopyPath(const std::string& root, const std::string& run_id, std::string_view name) {
  return JoinPath(LogFolder(root, run_id), name);
}

std::string Spelled(const LogMark& mark) {
  return absl::StrFormat("%d%s%08x%s%s", mark.end.bytes, kBeforeCrc, mark.end.crc,
                         mark.unwritten.empty() ? "" : kBeforeUnwritten,
                         absl::CEscape(mark.unwritten));
}

std::optional<LogMark> MarkIn(const pb::State& state, const std::string& name) {
  const auto noted = state.environment().find(kKeyPrefix + name);
  if (noted == state.environment().end()) return std::nullopt;
  using Pair = std::pair<std::string, std::string>;
  const Pair all = absl::StrSplit(noted->second, absl::MaxSplits(kBeforeUnwritten, 1));
  const Pair end = absl::StrSplit(all.first, kBeforeCrc);
  LogMark mark;
  if (!absl::SimpleAtoi(end.first, &mark.end.bytes) ||
      !absl::SimpleHexAtoi(end.second, &mark.end.crc) ||
      !absl::CUnescape(all.second, &mark.unwritten)) {
    return std::nullopt;
  }
  return mark;
}

struct Use {
  std::string dir;
  std::weak_ptr<Log> log;
};

// By this process.
Use& LastUseOf(const std::string& path) {
  static auto& uses = *new std::map<std::string, Use>;
  return uses[path];
}

}  // namespace

Logs::~Logs() {
  for (const Named& one : logs_) one.log->Finish();
}

absl::StatusOr<std::shared_ptr<Log>> Logs::Track(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string full, ResolveLogPath(path));
  if (full == kNullDevice) {
    auto log = std::make_shared<Log>(full);
    log->SetDiscarding(true);
    return log;
  }
  for (const Named& one : logs_) {
    if (RealFileSystem().Resolve(one.log->path()) == full) return one.log;
  }
  if (is_restored_) {
    return MisuseError(absl::StrCat("the log ", path, " must first be opened before the loop"));
  }
  Use& last = LastUseOf(full);
  // Each restart passes through a program's finished runs, which would take the file back.
  if (is_supervised_ && !last.dir.empty() && last.dir != options_.dir()) {
    return MisuseError(absl::StrCat(path, " is the log of the run in ", last.dir,
                                    ". Give each run a file of its own."));
  }
  auto log = std::make_shared<Log>(full);
  if (const std::shared_ptr<Log> earlier = last.log.lock()) earlier->HandOver(log);
  last = {options_.dir(), log};
  // Without its folder, so that a run can move. As it was given, since a link may come to lead
  // elsewhere, or only later to a file.
  std::string name = ValidUtf8(NameOf(path));
  if (rank_ > 0) absl::StrAppend(&name, ".rank-", rank_);
  while (absl::c_any_of(logs_, [&](const Named& one) { return one.name == name; })) name += '+';
  return logs_.emplace_back(Named{name, std::move(log), {}, {}}).log;
}

absl::Status Logs::Restore(const pb::State* saved, const std::string& run_id, bool second_run) {
  is_restored_ = true;
  for (const Named& one : logs_) {
    const auto restore = [&]() -> absl::Status {
      if (!second_run) return saved != nullptr ? Resume(one, *saved, run_id) : absl::OkStatus();
      const std::string copy = CopyPath(options_.dir(), run_id, one.name);
      ASSIGN_OR_RETURN(const LogEnd end, MeasureLog(copy));
      return one.log->RestoreFromFiles(copy, {end, ""}).status();
    };
    RETURN_IF_ERROR(Escalate(restore(), ErrorKind::kEnvironment,
                             "cannot read the log " + one.log->path() + ": "));
  }
  Remember();
  WentBack(second_run);
  return absl::OkStatus();
}

absl::Status Logs::Resume(const Named& one, const pb::State& saved,
                          const std::string& run_id) const {
  const std::optional<LogMark> mark = MarkIn(saved, one.name);
  if (!mark) {
    Say("warning: the run had no log of the name ", NameOf(one.log->path()),
        ", so that begins at step ", saved.id().step(),
        ". A log goes on only under the same name.");
  } else {
    const std::string copy = CopyPath(options_.dir(), run_id, one.name);
    ASSIGN_OR_RETURN(const bool is_here, one.log->RestoreFromFiles(copy, *mark));
    ASSIGN_OR_RETURN(const bool is_found, is_here ? true : RestoreFromMirror(one, run_id, *mark));
    if (is_found) return absl::OkStatus();
    Say("warning: neither ", one.log->path(), " nor a copy of it has all lines up to step ",
        saved.id().step(), ". The log begins anew there.");
  }
  one.log->BeginAnew();
  return absl::OkStatus();
}

absl::StatusOr<bool> Logs::RestoreFromMirror(const Named& one, const std::string& run_id,
                                             const LogMark& saved) const {
  if (options_.mirror().empty()) return false;
  FileSystem& fs = RealFileSystem();
  const std::string folder = LogFolder(options_.mirror(), run_id);
  // Drive can undo a rename.
  for (const std::string& name : {one.name, absl::StrCat(one.name, kPartialEnding)}) {
    ASSIGN_OR_RETURN(const std::vector<std::string> paths,
                     FindWithTwins(fs, folder, WithoutTwinMark(name)));
    for (const std::string& path : paths) {
      ASSIGN_OR_RETURN(std::string text, ReadWholeFile(fs, path, UINT64_MAX));
      if (one.log->RestoreFromText(std::move(text), saved)) return true;
    }
  }
  return false;
}

absl::Status Logs::Commit(pb::State& heading, bool may_write) {
  for (Named& one : logs_) {
    // Only now does a run that starts over have its id.
    if (one.copy_path.empty()) one.copy_path = CopyPath(options_.dir(), heading.run_id(), one.name);
    if (may_write) RETURN_IF_ERROR(one.log->Commit(one.copy_path));
    const LogMark mark = one.log->Mark();
    if (std::exchange(one.noted, mark) == mark) continue;
    (*heading.mutable_environment())[kKeyPrefix + one.name] = Spelled(mark);
  }
  return absl::OkStatus();
}

bool Logs::CanWait() const {
  return absl::c_all_of(logs_, [](const Named& one) { return one.log->FitsInMark(); });
}

void Logs::Remember() {
  for (const Named& one : logs_) one.log->Remember();
}

void Logs::WentBack(bool second_run) {
  for (const Named& one : logs_) {
    one.log->SetDiscarding(second_run);
    if (!second_run) one.log->GoBack();
  }
}

void Logs::StepEnded(bool second_run) {
  for (const Named& one : logs_) {
    one.log->Flush();
    if (!second_run) one.log->SetDiscarding(false);
  }
}

void SyncLogs(const std::string& dir, const pb::State& state) {
  for (const auto& fact : state.environment()) {
    std::string_view name = fact.first;
    if (!absl::ConsumePrefix(&name, kKeyPrefix)) continue;
    const UniqueFd copy(open(CopyPath(dir, state.run_id(), name).c_str(), O_RDONLY | O_CLOEXEC));
    if (copy.valid()) fdatasync(copy.get());
  }
}

}  // namespace relight
