#include "runtime/logs/logs.h"

#include <fcntl.h>

#include <filesystem>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "proto/json.h"

namespace relight {
namespace {

// In a state's environment, as "log train.csv": "120 bytes, crc32c 0a1b2c3d".
constexpr char kKeyPrefix[] = "log ";
constexpr char kSeparator[] = " bytes, crc32c ";

std::string CopyPath(const std::string& dir, const std::string& run_id, std::string_view name) {
  return absl::StrCat(dir, "/tracked-logs/", run_id, "/", name);
}

std::optional<LogEnd> EndIn(const pb::State& state, const std::string& name) {
  const auto noted = state.environment().find(kKeyPrefix + name);
  if (noted == state.environment().end()) return std::nullopt;
  const std::pair<std::string, std::string> parts = absl::StrSplit(noted->second, kSeparator);
  LogEnd end;
  if (!absl::SimpleAtoi(parts.first, &end.bytes) || !absl::SimpleHexAtoi(parts.second, &end.crc)) {
    return std::nullopt;
  }
  return end;
}

}  // namespace

Logs::~Logs() {
  for (const Named& one : logs_) one.log->Finish();
}

absl::StatusOr<std::shared_ptr<Log>> Logs::Track(const std::string& path) {
  std::error_code ignored;
  const std::filesystem::path full =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  const std::filesystem::file_status status = std::filesystem::status(path, ignored);
  if (!full.has_filename() || (exists(status) && !is_regular_file(status))) {
    return MisuseError(absl::StrCat("cannot track the log '", path, "': it is no plain file"));
  }
  for (const Named& one : logs_) {
    if (one.log->path() == full) return one.log;
  }
  if (is_restored_) {
    return MisuseError(absl::StrCat("the log ", path, " must first be opened before the loop"));
  }
  // Without its folder, so that a run can move.
  std::string name = ValidUtf8(full.filename().string());
  if (rank_ > 0) absl::StrAppend(&name, ".rank-", rank_);
  while (absl::c_any_of(logs_, [&](const Named& one) { return one.name == name; })) name += '+';
  return logs_.emplace_back(Named{name, std::make_shared<Log>(full), {}, {}}).log;
}

absl::Status Logs::Restore(const pb::State* saved, const std::string& run_id, bool second_run) {
  is_restored_ = true;
  for (const Named& one : logs_) {
    const auto restore = [&]() -> absl::Status {
      const std::string copy = CopyPath(dir_, run_id, one.name);
      std::optional<LogEnd> end = saved != nullptr ? EndIn(*saved, one.name) : std::nullopt;
      if (second_run) {
        ASSIGN_OR_RETURN(end, MeasureLog(copy));
      }
      return one.log->Restore(copy, end, saved != nullptr);
    };
    RETURN_IF_ERROR(Escalate(restore(), ErrorKind::kEnvironment,
                             "cannot read the log " + one.log->path() + ": "));
  }
  Remember();
  WentBack(second_run);
  return absl::OkStatus();
}

absl::Status Logs::Commit(pb::State& heading) {
  for (Named& one : logs_) {
    // Only now does a run that starts over have its id.
    if (one.copy_path.empty()) one.copy_path = CopyPath(dir_, heading.run_id(), one.name);
    ASSIGN_OR_RETURN(const LogEnd end, one.log->Commit(one.copy_path));
    if (std::exchange(one.noted, end) == end) continue;
    (*heading.mutable_environment())[kKeyPrefix + one.name] =
        absl::StrFormat("%d%s%08x", end.bytes, kSeparator, end.crc);
  }
  return absl::OkStatus();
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
