#include "recovery/supervisor/restart_loop.h"

#include <algorithm>
#include <csignal>
#include <limits>
#include <utility>

#include "base/advice.h"
#include "base/error.h"
#include "base/exit_code.h"
#include "base/status_macros.h"
#include "proto/json.h"
#include "recovery/classify/damaged_file.h"
#include "recovery/scripts/script_origin.h"
#include "recovery/supervisor/helper_call.h"
#include "recovery/supervisor/judge.h"
#include "recovery/supervisor/messages.h"

namespace relight {
namespace {

using Ended = pb::Event::Ended;
using Failed = pb::Event::Failed;
using Leaving = pb::FromWorker::Leaving;

// A diagnostic rerun gets this long, plus a multiple of what the failed attempt took.
constexpr absl::Duration kRerunBaseLimit = absl::Minutes(5);
constexpr int kRerunSlowdown = 10;
constexpr absl::Duration kFetchLimit = absl::Hours(6);
constexpr absl::Duration kLookInterval = absl::Seconds(5);
constexpr size_t kMaxNoticeText = 4000;

bool Left(const Worker& worker, Leaving::Reason reason) {
  return worker.session().leaving && worker.session().leaving->reason() == reason;
}

bool ExitedWell(const Attempt& attempt) {
  const Worker& worker = attempt.worker();
  const Connection::SessionState& session = worker.session();
  const bool hidden_refusal = worker.BehindWrapper() && session.refusal && !session.restored;
  return worker.exit() && worker.Outcome()->code == 0 && !session.fault && !session.leaving &&
         !worker.Vanished() && !hidden_refusal;
}

// For a command that has exited 0, as a pipe to `tee` does whatever became of the trainer.
RunResult EndOfTrainer(const Worker& worker) {
  const int64_t total = worker.progress().total_steps;
  const std::optional<int64_t> done = worker.StepsDone();
  const int code = worker.Lead().ExitCode().value_or(0);
  if (worker.session().finished || !done || (code == 0 && *done >= total))
    return RunResult::Finished();
  return {code == 0 ? Ended::STOPPED : Ended::FAILED, code,
          absl::StrCat("the trainer exited ", code, " in mid-training, at step ", *done,
                       ". The same command continues the run.")};
}

bool Refused(const Attempt& attempt) {
  const Worker& worker = attempt.worker();
  const Connection::SessionState& session = worker.session();
  if (!session.refusal || session.fault || attempt.hang()) return false;
  // A trainer may have caught the error, and crashed much later.
  if (session.restored)
    return worker.exit() && FatalSignal(*worker.Outcome()) == 0 &&
           !(worker.HasRanks() && worker.Vanished());
  return !attempt.setup().from_standby;
}

// Empty unless a new launch would wait for peers that never come.
std::string_view WhyNoRestart(const Parts& parts, const Attempt& attempt) {
  if (parts.invocation.uses_library && attempt.worker().HasRanks() && RunsInsideRank()) {
    return "a rank cannot be restarted from inside its launcher. The same command continues the "
           "run; with `relight run --` before the launcher, it would go on by itself.";
  }
  if (attempt.spans_machines() && attempt.worker().session().finished) {
    return "training is complete, and other machines may have left. The same command runs the "
           "code after the loop again.";
  }
  return "";
}

Failed::Answer AnswerFor(Decision::Action action) {
  switch (action) {
    case Decision::kRestart:
      return Failed::RESTART;
    case Decision::kRestartFromOlder:
      return Failed::RESTART_FROM_OLDER;
    case Decision::kDiagnose:
      return Failed::DIAGNOSE;
    case Decision::kSkipStep:
      return Failed::SKIP;
    default:
      return Failed::STOP;
  }
}

}  // namespace

RestartLoop::RestartLoop(Parts& parts, ScriptRun script)
    : parts_(parts), script_(std::move(script)) {
  if (parts.run.options().diagnose()) next_ = Decision::kDiagnose;
  if (!parts.run.options().checkpoints().empty()) LookAtScriptsFiles();
}

// A kill leaves no time to record what the script has written.
void RestartLoop::LookAtScriptsFiles() {
  next_look_ = parts_.around.loop.After(kLookInterval, [this] {
    script_.Look();
    LookAtScriptsFiles();
  });
}

void RestartLoop::BeginIfScriptHasWritten() {
  RunContext& run = parts_.run;
  if (!script_.has_written() || run.has_begun() || !script_begun_.ok() || parts_.uses_library)
    return;
  if (run.starts_over()) script_begun_ = script_.RecordStartingOver();
  if (script_begun_.ok()) script_begun_ = run.Begin();
}

RunResult RestartLoop::EndOfScript() {
  const std::string newest = script_.Newest();
  if (newest.empty()) return RunResult::Finished();
  const pb::Options& options = parts_.run.options();
  const pb::StateId state = ScriptState(newest);
  const bool took_a_result = !script_.has_written() && !options.allow_changes();
  const std::vector<pb::RunRecord> records = parts_.run.EarlierRecords();
  const std::string changes = ChangesSinceEnd(parts_.invocation.command, state, records);
  // Only now is it known that the changes were no larger total.
  if (took_a_result && !changes.empty() && !options.resume_args().empty()) {
    return {Ended::FAILED, kExitBadCheckpoint,
            absl::StrCat("the script resumed from ", newest,
                         " and saved nothing. That is the result of a run with ", changes,
                         ". Train anew with ", OptionAdvice("fresh"), ", or take it as it is with ",
                         OptionAdvice("allow-changes"), ".")};
  }
  if (!took_a_result || !records.front().has_ended()) parts_.run.NoteEnded(state);
  return RunResult::Finished();
}

RunResult RestartLoop::Run() {
  RunResult result = TryUntilTheEnd();
  if (result.exit_code != 0) {
    pb::FaultNotice notice;
    if (next_ >= Decision::kPassOn) *notice.mutable_fault() = fault_;
    notice.set_exit_code(result.exit_code);
    notice.set_message(ValidUtf8(result.message.substr(0, kMaxNoticeText)));
    parts_.machines.Announce(notice);
  }
  return result;
}

RunResult RestartLoop::TryUntilTheEnd() {
  const StopRequest& stop = parts_.around.stop;
  while (!stop.requested()) {
    const absl::StatusOr<Attempt::Setup> setup = StartAttempt();
    if (!setup.ok()) {
      if (stop.requested()) break;
      return {Ended::FAILED, ExitCodeFor(setup.status(), kExitGaveUp),
              std::string(setup.status().message())};
    }
    Attempt attempt(parts_, *setup);
    attempt.Watch();
    const bool did_new_step = parts_.library.EndAttempt();
    const bool progressed = parts_.uses_library ? did_new_step : script_.EndAttempt();
    BeginIfScriptHasWritten();
    if (!script_begun_.ok()) return RunResult::Failed(script_begun_);
    if (auto result = EndedOnPurpose(attempt)) return *std::move(result);
    if (auto result = EndedElsewhere()) return *std::move(result);

    // Whatever kept a standby from resuming, a new process may manage.
    if (setup->from_standby && !attempt.worker().session().restored) {
      parts_.around.console.Say("the standby could not take over; starting a new worker");
      continue;
    }
    const bool needs_seed = Left(attempt.worker(), Leaving::NEEDS_OTHER_SEED);
    if (!std::exchange(seeded_again_, needs_seed) && needs_seed) {
      parts_.around.console.Say("starting the program again, with this run's seed");
      continue;
    }
    // Every snapshot proved damaged, and it has thrown them away.
    const bool starts_over = Left(attempt.worker(), Leaving::NEEDS_COLD_START);
    if (!std::exchange(started_over_, starts_over) && starts_over) continue;
    if (auto result = AnswerFailure(attempt, progressed)) return *std::move(result);
  }
  return RunResult::Stopped(stop);
}

absl::StatusOr<Attempt::Setup> RestartLoop::StartAttempt() {
  WorkerSet& workers = parts_.workers;
  Attempt::Setup setup;
  setup.number = ++attempts_;
  setup.diagnostic = next_ == Decision::kDiagnose;
  if (setup.diagnostic) workers.DismissStandby();
  if (setup.diagnostic && attempts_ > 1)
    setup.time_limit = kRerunBaseLimit + kRerunSlowdown * lifetime_;
  setup.each_turn = [this] { BeginIfScriptHasWritten(); };
  setup.from_standby = workers.standby() != nullptr;

  pb::Event event;
  LibraryRun::Terms terms = TermsFor(setup.diagnostic);
  if (setup.from_standby) {
    workers.PromoteStandby();
    terms.predecessor_alive = !workers.PredecessorsGone();
  } else {
    workers.Clear();
    RETURN_IF_ERROR(BackUpNewest());
    const ScriptResumer::Launch resume = script_.BeginAttempt(parts_.invocation.command, attempts_,
                                                              next_ == Decision::kRestartFromOlder);
    if (!resume.checkpoint.empty() && resume.command != parts_.invocation.command) {
      const std::string obstacle = script_.WhyItWillNotResume(parts_.invocation.command);
      parts_.around.console.Say(obstacle.empty() ? script_.Announce(resume) : obstacle);
    }
    event.mutable_launched()->set_checkpoint_file(ValidUtf8(resume.checkpoint));
    Launch launch = workers.LaunchFor(resume.command, attempts_, parts_.uses_library);
    if (setup.diagnostic) RETURN_IF_ERROR(parts_.diagnostics.PrepareRerun(fault_.kind(), launch));
    RETURN_IF_ERROR(workers.StartWorker(launch));
  }
  parts_.library.BeginAttempt(*workers.worker(), terms);
  event.mutable_launched()->set_diagnostic(setup.diagnostic);
  event.mutable_launched()->set_from_standby(setup.from_standby);
  parts_.events.set_attempt(attempts_);
  parts_.events.Record(std::move(event));
  return setup;
}

LibraryRun::Terms RestartLoop::TermsFor(bool diagnostic) const {
  LibraryRun::Terms terms;
  if (diagnostic) {
    terms.diagnose_until = parts_.run.options().diagnose() || after_loop_
                               ? std::numeric_limits<int64_t>::max()
                               : std::max(fault_.step(), parts_.library.furthest_step());
  }
  // A finished run's final state is never given up for a fault in the code after the loop.
  if (next_ == Decision::kRestartFromOlder && !after_loop_) terms.older_than = resumed_step_;
  return terms;
}

std::optional<RunResult> RestartLoop::EndedOnPurpose(const Attempt& attempt) {
  StopRequest& stop = parts_.around.stop;
  const Worker& worker = attempt.worker();
  const Connection::SessionState& session = worker.session();
  if (!parts_.run.ownership().ok()) return RunResult::Failed(parts_.run.ownership());
  if (worker.exit() && IsStopSignal(worker.exit()->signal) && !session.fault) {
    stop.Request(worker.exit()->signal, SignalName(worker.exit()->signal));
  }
  if (stop.requested()) {
    // A script that exits 0 after a signal has saved, not finished.
    return ExitedWell(attempt) && session.finished ? RunResult::Finished()
                                                   : RunResult::Stopped(stop);
  }
  if (parts_.run.options().diagnose() &&
      (ExitedWell(attempt) || Left(worker, Leaving::NOT_REPRODUCED))) {
    return RunResult{Ended::STOPPED, 0, "the diagnostic run ended without a fault"};
  }
  if (ExitedWell(attempt)) {
    // A diagnostic rerun that ran to the end has committed nothing.
    const bool work_is_lost =
        attempt.setup().diagnostic && session.restored && !session.restored->finished();
    if (!work_is_lost) {
      return parts_.uses_library ? EndOfTrainer(worker) : EndOfScript();
    }
  } else if (Refused(attempt)) {
    const int code = session.refusal->exit_code();
    return RunResult{Ended::FAILED, code > 0 && code < 256 ? code : 1, session.refusal->message()};
  }
  return std::nullopt;
}

std::optional<RunResult> RestartLoop::EndedElsewhere() {
  const std::optional<pb::FaultNotice>& notice = parts_.machines.Ask(/*lost_peer=*/false);
  if (!notice || notice->exit_code() <= 0 || notice->exit_code() > 255) return std::nullopt;
  const int code = notice->exit_code();
  if (!notice->has_fault() && (code == kExitStopped || code == kExitInterrupted)) {
    parts_.around.stop.Request(code == kExitStopped ? SIGTERM : SIGINT, "another machine");
    return RunResult::Stopped(parts_.around.stop);
  }
  if (notice->has_fault()) parts_.around.console.Say(DescribeFault(notice->fault()));
  return RunResult{code == kExitGaveUp ? Ended::GAVE_UP : Ended::FAILED, code,
                   absl::StrCat("another machine ended the run: ", notice->message())};
}

void RestartLoop::CompareNotes(const Attempt& attempt, Failure& failure) {
  const bool lost_peer = fault_.kind() == pb::COMMUNICATION;
  const std::optional<pb::FaultNotice>& notice = parts_.machines.Ask(lost_peer);
  if (!notice || !notice->has_fault()) return;
  const bool knows_better =
      attempt.worker().session().fault || notice->fault().kind() == pb::COMMUNICATION;
  if (knows_better && !lost_peer && fault_.has_rank()) return;
  const int64_t seen_ns = fault_.seen_monotonic_ns();  // Its clock is not ours.
  fault_ = notice->fault();
  fault_.set_seen_monotonic_ns(seen_ns);
  if (notice->has_progressed()) failure.progressed = notice->progressed();
}

Decision RestartLoop::DecideOn(const Attempt& attempt, Failure failure) const {
  const pb::Options& options = parts_.run.options();
  if (options.diagnose()) return Decision();
  PolicyLimits limits;
  limits.may_restart = parts_.MayRestart() && will_not_resume_.empty();
  if (options.has_max_restarts()) limits.max_restarts = options.max_restarts();
  limits.skips_left = parts_.library.skips_left();
  limits.peers_can_rejoin = WhyNoRestart(parts_, attempt).empty();
  // Machines could not be sure to begin a diagnostic rerun together.
  limits.may_diagnose = !parts_.machines.following();
  return Decide(limits, policy_, failure);
}

Failure RestartLoop::Assess(Attempt& attempt, bool progressed) {
  const Worker& worker = attempt.worker();
  Console& console = parts_.around.console;
  Failure failure;
  failure.progressed = progressed;
  failure.doubtful = progressed && !parts_.uses_library && script_.OnlyRewrote(attempt.lifetime());
  failure.diagnostic = attempt.setup().diagnostic;
  if (failure.diagnostic && !worker.session().fault &&
      (attempt.timed_out() || ExitedWell(attempt) || Left(worker, Leaving::NOT_REPRODUCED))) {
    console.Say(attempt.timed_out() ? "the diagnostic rerun reached its time limit without a fault"
                                    : "the fault did not come back in the diagnostic rerun");
    return failure;
  }

  const pb::Fault earlier = std::exchange(fault_, Judge(worker, attempt.hang()));
  if (attempt.spans_machines()) CompareNotes(attempt, failure);
  lifetime_ = attempt.lifetime();
  after_loop_ = worker.session().finished;
  if (worker.session().restored) resumed_step_ = worker.session().restored->id().step();
  std::string detail;
  if (failure.diagnostic) {
    // Under watch, the same fault can end the program in another way.
    const bool less_telling = fault_.kind() == pb::USER_ERROR || fault_.kind() == pb::CRASH;
    if (less_telling && !progressed && earlier.kind() != pb::NO_FAILURE) {
      fault_.set_kind(earlier.kind());
      fault_.set_error(earlier.error());
      fault_.set_advice(earlier.advice());
    }
    detail = parts_.diagnostics.ReadRerun(attempt.log_path(), fault_);
  }
  console.Say(DescribeFault(fault_), detail.empty() ? "" : "\n", detail);

  failure.kind = fault_.kind();
  failure.step_can_be_skipped = parts_.uses_library && fault_.step() >= 0 && !after_loop_ &&
                                worker.progress().phase != SharedProgress::kBetweenLoops;
  if (!parts_.uses_library)
    will_not_resume_ = script_.WhyItWillNotResume(parts_.invocation.command);
  if (failure.kind == pb::USER_ERROR && !parts_.uses_library &&
      MayComeFromDamagedFile(fault_.error()) && script_.CheckpointIsSuspect(lifetime_)) {
    failure.suspect_checkpoint = script_.HasOlder() || FetchEarlierCopy();
  }
  if (failure.kind == pb::HARDWARE) {
    parts_.workers.DismissStandby();
    parts_.workers.Clear();
    parts_.library.DistrustGpu();
    failure.gpu_failed_check = parts_.diagnostics.GpuFailsCheck();
  }
  return failure;
}

absl::Status RestartLoop::BackUpNewest() {
  const pb::Options& options = parts_.run.options();
  const std::string newest = script_.MostAtRisk();
  if (newest.empty() || options.diagnose() || parts_.run.machine() != 0) return absl::OkStatus();
  pb::HelperRequest request;
  *request.mutable_back_up()->mutable_options() = options;
  request.mutable_back_up()->set_path(newest);
  request.mutable_back_up()->set_first_of_command(!std::exchange(has_backed_up_, true));
  absl::Status kept = CallHelper(parts_.around, request, kFetchLimit).status();
  if (kept.ok() || absl::IsCancelled(kept)) return kept;
  // The first attempt is the user's own doing.
  if (attempts_ > 1) {
    return StorageError(absl::StrCat("not restarting: ", kept.message(),
                                     ". The same command continues the run without a copy."));
  }
  parts_.around.console.Say(kept.message());
  return absl::OkStatus();
}

bool RestartLoop::FetchEarlierCopy() {
  const pb::Options& options = parts_.run.options();
  if (options.diagnose() || policy_.tried_older_checkpoint) return false;
  pb::HelperRequest request;
  *request.mutable_fetch_earlier()->mutable_options() = options;
  request.mutable_fetch_earlier()->set_path(script_.checkpoint());
  const auto reply = CallHelper(parts_.around, request, kFetchLimit);
  if (!reply.ok()) {
    parts_.around.console.Say("could not fetch an earlier copy: ", reply.status().message());
  }
  if (!reply.ok() || reply->fetched().empty()) return false;
  parts_.around.console.Say("in case ", script_.checkpoint(), " is damaged, ", reply->fetched(),
                            " is an earlier version");
  return script_.OfferEarlier(reply->fetched());
}

std::optional<RunResult> RestartLoop::AnswerFailure(Attempt& attempt, bool progressed) {
  const std::optional<Exit> exit = attempt.worker().Outcome();
  if (exit && !exit->start_error.empty())
    return RunResult{Ended::FAILED, exit->code, exit->start_error};
  if (!parts_.run.is_open() && !parts_.invocation.uses_library) {
    if (const absl::Status opened = parts_.run.OpenDefault(); !opened.ok()) {
      parts_.around.console.Say("no journal or log is kept: ", opened.message());
    }
    attempt.KeepLog();
  }
  const Failure failure = Assess(attempt, progressed);
  attempts_without_progress_ = progressed && !failure.doubtful ? 1 : attempts_without_progress_ + 1;
  if (failure.kind == pb::HANG && !progressed) parts_.hang_watch.BeMorePatient();

  if (auto result = EndedElsewhere()) return result;
  const Decision decision = DecideOn(attempt, failure);
  policy_ = decision.state;
  next_ = decision.action;
  if (failure.kind != pb::NO_FAILURE) {
    parts_.library.NoteFault(fault_.seen_monotonic_ns());
    RecordFailure(attempt, decision);
  }
  if (!decision.ends_run()) {
    pb::FaultNotice notice;
    *notice.mutable_fault() = fault_;
    notice.set_progressed(failure.progressed);
    if (attempt.spans_machines()) parts_.machines.Announce(notice);
    return PrepareRetry(decision, failure.kind);
  }
  return ResultFor(attempt, decision);
}

void RestartLoop::RecordFailure(const Attempt& attempt, const Decision& decision) {
  pb::Event event;
  Failed& failed = *event.mutable_failed();
  *failed.mutable_fault() = fault_;
  failed.set_answer(AnswerFor(decision.action));
  failed.set_delay_seconds(absl::ToDoubleSeconds(decision.delay));
  failed.set_diagnostic(attempt.setup().diagnostic);
  parts_.events.Record(std::move(event));
}

std::optional<RunResult> RestartLoop::PrepareRetry(const Decision& decision, pb::FailureKind kind) {
  Surroundings& around = parts_.around;
  around.console.Say(DescribeRetry(decision, fault_));
  if (kind == pb::DEVICE_OOM || kind == pb::HOST_OOM) {
    parts_.workers.ForbidStandby();
    parts_.workers.Clear();
    parts_.library.GiveUpMemory(kind);
  }
  if (decision.action == Decision::kSkipStep) {
    if (auto skipped = parts_.library.SkipStep(fault_.step()); !skipped.ok()) {
      return RunResult::Failed(skipped);
    }
  }
  if (decision.delay > absl::ZeroDuration()) {
    around.Await([&] { return around.stop.requested(); }, decision.delay);
  }
  return std::nullopt;
}

RunResult RestartLoop::ResultFor(const Attempt& attempt, const Decision& decision) const {
  const pb::Options& options = parts_.run.options();
  const std::optional<Exit> exit = attempt.worker().Outcome();
  if (options.diagnose()) {
    if (exit && exit->code == kExitEnvironment) return {Ended::FAILED, exit->code, ""};
    return {Ended::FAILED, kExitGaveUp, fault_.advice()};
  }
  if (decision.action == Decision::kNoPeers) {
    return {Ended::GAVE_UP, kExitGaveUp, std::string(WhyNoRestart(parts_, attempt))};
  }
  RunResult result{Ended::FAILED, kExitGaveUp,
                   absl::StrCat(DescribeEnd(decision, fault_, attempts_without_progress_), "\n",
                                fault_.advice())};
  switch (decision.action) {
    case Decision::kPassOn:
      if (!will_not_resume_.empty() && fault_.kind() != pb::USER_ERROR) {
        result.message = "not restarting, since the script would start over: " + will_not_resume_;
      }
      if (exit && exit->code != 0 && !attempt.hang()) result.exit_code = exit->code;
      break;
    case Decision::kBadGpu:
      result.exit_code = kExitGpuUnhealthy;
      break;
    case Decision::kBadEnvironment:
      result.exit_code = kExitEnvironment;
      result.call_doctor = true;
      break;
    default:
      result.state = Ended::GAVE_UP;
      result.call_doctor = true;
      if (!parts_.run.is_open()) break;
      if (const auto command = parts_.invocation.WriteReproducer(options, parts_.run.home());
          command.ok()) {
        result.last_words = absl::StrCat("to reproduce it: ", *command);
      }
  }
  return result;
}

}  // namespace relight
