#include "recovery/supervisor/supervised_script.h"

#include <utility>
#include <vector>

#include "base/advice.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/directory/run_record.h"
#include "checkpoint/fs/files.h"
#include "recovery/policy/judge.h"
#include "recovery/scripts/script_origin.h"

namespace relight {
namespace {

constexpr absl::Duration kCopyLimit = absl::Hours(6);
constexpr absl::Duration kLookInterval = absl::Seconds(5);

// Other arguments have another default directory.
std::vector<pb::RunRecord> RecordsBeside(const std::string& dir) {
  std::vector<pb::RunRecord> records;
  FileSystem& fs = RealFileSystem();
  for (const std::string& name : fs.List(ParentOf(dir)).value_or(std::vector<std::string>())) {
    const auto record = ReadRunRecord(fs, JoinPath(ParentOf(dir), name));
    if (record.ok() && *record) records.push_back(**record);
  }
  return records;
}

}  // namespace

absl::Status SupervisedScript::Create(const pb::Options& asked) {
  ASSIGN_OR_RETURN(ScriptRun script, ScriptRun::Create(asked));
  script_ = std::make_shared<ScriptRun>(std::move(script));
  return absl::OkStatus();
}

absl::Status SupervisedScript::Open() {
  if (run_.options().checkpoints().empty()) return absl::OkStatus();
  const auto open = [options = run_.options(),
                     starts_over = run_.starts_over()](ScriptRun& script) -> absl::StatusOr<bool> {
    RETURN_IF_ERROR(script.Open(options, starts_over));
    return !script.Newest().empty();
  };
  ASSIGN_OR_RETURN(const bool has_checkpoints, Ask<bool>(open));
  if (has_checkpoints && !run_.earlier().ended_well) {
    if (const std::string obstacle = WhyItWillNotResume(); !obstacle.empty())
      return MisuseError(obstacle);
  }
  following_ = true;
  LookLater();
  return absl::OkStatus();
}

void SupervisedScript::StopFollowing() {
  following_ = false;
  next_look_ = {};
}

void SupervisedScript::LookLater() {
  using Seen = absl::StatusOr<std::pair<bool, uint64_t>>;
  const auto look = [script = script_, glob = run_.options().checkpoints(),
                     mirrors = !run_.options().mirror().empty()]() -> Seen {
    script->Look();
    return std::pair(script->has_written(), mirrors ? ScriptCheckpointSignature(glob) : 0);
  };
  const auto note = [this](const Seen& seen) {
    if (!following_) return;
    has_written_ |= seen.ok() && seen->first;
    if (seen.ok()) mirror_.NoteScriptFiles(seen->second);
    LookLater();
  };
  next_look_ = loop_.After(kLookInterval, [this, look, note] { files_.Call(look, note); });
}

absl::StatusOr<ScriptResumer::Launch> SupervisedScript::BeginAttempt(int attempt, bool from_older) {
  RETURN_IF_ERROR(BackUpNewest(attempt));
  using Start = std::pair<ScriptResumer::Launch, std::string>;
  const auto begin = [command = invocation_.command, attempt, from_older](ScriptRun& script) {
    Start start(script.BeginAttempt(command, attempt, from_older), "");
    if (start.first.checkpoint.empty() || start.first.command == command) return start;
    start.second = script.WhyItWillNotResume(command);
    if (start.second.empty()) start.second = script.Announce(start.first);
    return start;
  };
  ASSIGN_OR_RETURN(Start start, Ask<Start>(begin));
  if (!start.second.empty()) console_.Say(start.second);
  checkpoint_ = start.first.checkpoint;
  return std::move(start.first);
}

absl::Status SupervisedScript::BackUpNewest(int attempt) {
  if (!following_ || run_.options().diagnose() || run_.machine() != 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string newest,
                   Ask<std::string>([](ScriptRun& script) { return script.MostAtRisk(); }));
  if (newest.empty()) return absl::OkStatus();
  pb::HelperRequest request;
  *request.mutable_back_up()->mutable_options() = run_.options();
  request.mutable_back_up()->set_path(newest);
  request.mutable_back_up()->set_first_of_command(!std::exchange(has_backed_up_, true));
  absl::Status kept = HelperCall(loop_, console_).Wait(request, kCopyLimit, stop_).status();
  if (kept.ok() || absl::IsCancelled(kept)) return kept;
  // The first attempt is the user's own doing.
  if (attempt > 1) {
    return StorageError(absl::StrCat("not restarting: ", kept.message(),
                                     ". The same command continues the run without a copy."));
  }
  console_.Say(kept.message());
  return absl::OkStatus();
}

void SupervisedScript::BeginRunIfWritten() {
  if (!has_written_ || busy_ || begun_) return;
  busy_ = true;
  const auto disown = [script = script_, starts_over = run_.starts_over()] {
    return starts_over ? script->RecordStartingOver() : absl::OkStatus();
  };
  InOrder({[this, disown](const Done& next) { files_.Call(disown, next); },
           [this](const Done& next) { run_.Begin(next); }},
          [this](const absl::Status& status) {
            begun_ = status;
            busy_ = false;
          });
}

absl::Status SupervisedScript::EndAttempt(AttemptOutcome& outcome) {
  struct Seen {
    bool progressed, only_rewrote, saved_only_at_end, has_written;
  };
  const auto end = [lifetime = outcome.lifetime](ScriptRun& script) {
    return Seen{script.EndAttempt(), script.OnlyRewrote(lifetime), script.SavedOnlyAtItsEnd(),
                script.has_written()};
  };
  ASSIGN_OR_RETURN(const Seen seen, Ask<Seen>(end));
  outcome.progressed = seen.progressed;
  // A client may take minutes to give up on a dead server, and the script then saves.
  outcome.doubtful =
      seen.progressed && (seen.only_rewrote || (seen.saved_only_at_end && MayPass(outcome)));
  has_written_ = seen.has_written;
  BeginRunIfWritten();
  loop_.RunUntil([this] { return !busy_; });
  return begun_.value_or(absl::OkStatus());
}

RunResult SupervisedScript::Result() {
  struct End {
    std::string newest;
    pb::StateId state;
    std::string changes;
  };
  const auto look = [command = invocation_.command, earlier = run_.earlier_record(),
                     default_dir =
                         run_.has_default_dir() ? run_.options().dir() : ""](ScriptRun& script) {
    End end{script.Newest(), {}, ""};
    if (end.newest.empty()) return end;
    auto records = default_dir.empty() ? std::vector<pb::RunRecord>() : RecordsBeside(default_dir);
    records.insert(records.begin(), earlier);
    end.state = ScriptState(end.newest);
    end.changes = ChangesSinceEnd(command, end.state, records);
    return end;
  };
  const absl::StatusOr<End> end = Ask<End>(look);
  if (!end.ok()) return RunResult::Failed(end.status());
  if (end->newest.empty()) return RunResult::Finished();
  const bool took_a_result = !has_written_ && !run_.options().allow_changes();
  // Only now is it known that the changes were no larger total.
  if (took_a_result && !end->changes.empty() && !run_.options().resume_args().empty()) {
    return RunResult::Failed(MismatchError(absl::StrCat(
        "the script resumed from ", end->newest,
        " and saved nothing. That is the result of a run with ", end->changes, ". Train anew with ",
        OptionAdvice("fresh"), ", or take it as it is with ", OptionAdvice("allow-changes"), ".")));
  }
  if (!took_a_result || !run_.earlier_record().has_ended()) run_.NoteEnded(end->state);
  return RunResult::Finished();
}

std::string SupervisedScript::WhyItWillNotResume() {
  const auto why = [command = invocation_.command](ScriptRun& script) {
    return script.WhyItWillNotResume(command);
  };
  return Ask<std::string>(why).value_or("");
}

bool SupervisedScript::CanTryOlder(absl::Duration lifetime, bool may_fetch) {
  const auto holds = [this](const auto& question) { return Ask<bool>(question).value_or(false); };
  if (!holds([lifetime](ScriptRun& script) { return script.CheckpointIsSuspect(lifetime); }))
    return false;
  if (holds([](ScriptRun& script) { return script.HasOlder(); })) return true;
  if (!may_fetch) return false;
  pb::HelperRequest request;
  *request.mutable_fetch_earlier()->mutable_options() = run_.options();
  request.mutable_fetch_earlier()->set_path(checkpoint_);
  const auto reply = HelperCall(loop_, console_).Wait(request, kCopyLimit, stop_);
  if (!reply.ok()) console_.Say("could not fetch an earlier copy: ", reply.status().message());
  if (!reply.ok() || reply->fetched().empty()) return false;
  console_.Say("in case ", checkpoint_, " is damaged, ", reply->fetched(),
               " is an earlier version");
  return holds([path = reply->fetched()](ScriptRun& script) { return script.AddEarlier(path); });
}

}  // namespace relight
