#include "recovery/supervisor/restart_loop.h"

#include <algorithm>
#include <csignal>
#include <limits>
#include <utility>

#include "absl/algorithm/container.h"
#include "base/advice.h"
#include "base/error.h"
#include "proto/json.h"
#include "recovery/classify/damaged_file.h"
#include "recovery/launch/launchers.h"
#include "recovery/policy/messages.h"
#include "recovery/supervisor/fault_place.h"

namespace relight {
namespace {

using Ended = pb::Event::Ended;
using Failed = pb::Event::Failed;

// A diagnostic rerun gets this long, plus a multiple of what the failed attempt took.
constexpr absl::Duration kRerunBaseLimit = absl::Minutes(5);
constexpr int kRerunSlowdown = 10;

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

RunResult RestartLoop::Run() {
  if (run().options().diagnose()) next_ = Decision::kDiagnose;
  std::optional<RunResult> result;
  while (!result) result = stop_.requested() ? Stopped() : RunAttempt();
  if (result->exit_code != 0 && run().ownership().ok()) {
    pb::FaultNotice notice;
    if (next_ >= Decision::kPassOn) *notice.mutable_fault() = fault_;
    notice.set_exit_code(result->exit_code);
    notice.set_message(ValidUtf8(result->message));
    machines_.Announce(notice);
  }
  return *result;
}

std::optional<RunResult> RestartLoop::RunAttempt() {
  const absl::StatusOr<AttemptOutcome> outcome = attempts_.Run(PlanAttempt());
  if (!outcome.ok()) {
    const bool stopped = stop_.requested() && ErrorKindOf(outcome.status()) != ErrorKind::kStorage;
    return stopped ? Stopped() : RunResult::Failed(outcome.status(), kExitGaveUp);
  }
  if (!run().ownership().ok()) return RunResult::Failed(run().ownership());
  const Judgment judgment =
      Judge(*outcome, stop_.requested(), run().options().diagnose(), free_restarts_);
  free_restarts_ = judgment.free_restarts;
  if (judgment.stop_signal != 0)
    stop_.Request(judgment.stop_signal, SignalName(judgment.stop_signal));
  if (judgment.kind == Judgment::kStopped) return Stopped();
  if (judgment.kind == Judgment::kEnded) return UnlessUnfinished(*outcome, judgment.result);
  if (judgment.kind == Judgment::kScriptEnded) return UnlessUnfinished(*outcome, script_.Result());
  if (auto result = EndedElsewhere()) return result;
  if (!judgment.note.empty()) console_.Say(judgment.note);
  return judgment.kind == Judgment::kStartAgain ? std::nullopt : AnswerFailure(*outcome, judgment);
}

RunResult RestartLoop::UnlessUnfinished(const AttemptOutcome& outcome, RunResult result) const {
  const auto is_unfinished = [&](const SupervisedRun& one) {
    const RunContext& context = one.context;
    const bool has_work = context.is_admitted() || context.had_state();
    return context.is_unedited() && has_work && !context.is_abandoned() &&
           (!one.library.finished() || !outcome.report.restored || outcome.hides_failure);
  };
  if (result.state != Ended::FINISHED || absl::c_none_of(runs_.all(), is_unfinished)) return result;
  return {Ended::STOPPED, 0,
          absl::StrCat("the command exited 0, but its script did not end well, so the checkpoints "
                       "stay. The same command continues from them, and ",
                       OptionAdvice("fresh"), " trains anew.")};
}

AttemptPlan RestartLoop::PlanAttempt() {
  AttemptPlan plan;
  plan.number = ++attempt_;
  // If a fork is what fails, a new process gets past that.
  plan.may_fork = attempts_without_progress_ <= 1;
  plan.from_older = next_ == Decision::kRestartFromOlder;
  // A finished run's final state is never given up for a fault in the code after the loop.
  if (plan.from_older && !after_loop_) {
    plan.terms.older_than = fault_.kind() == pb::BAD_STEP ? fault_.step() : resumed_step_;
  }
  if (next_ != Decision::kDiagnose) return plan;
  plan.looks_for = fault_.kind();
  if (attempt_ > 1) plan.time_limit = kRerunBaseLimit + kRerunSlowdown * lifetime_;
  plan.terms.diagnose_until = run().options().diagnose() || after_loop_
                                  ? std::numeric_limits<int64_t>::max()
                                  : std::max(fault_.step(), library().furthest_step());
  return plan;
}

std::optional<RunResult> RestartLoop::EndedElsewhere() {
  const std::optional<pb::FaultNotice>& notice = machines_.Ask(/*lost_peer=*/false);
  if (!notice || notice->exit_code() <= 0 || notice->exit_code() > 255) return std::nullopt;
  const int code = notice->exit_code();
  if (!notice->has_fault() && (code == kExitStopped || code == kExitInterrupted)) {
    stop_.Request(code == kExitStopped ? SIGTERM : SIGINT, "another machine");
    return Stopped();
  }
  if (notice->has_fault()) console_.Say(DescribeFault(notice->fault()));
  return RunResult{code == kExitGaveUp ? Ended::GAVE_UP : Ended::FAILED, code,
                   absl::StrCat("another machine ended the run: ", notice->message())};
}

std::optional<RunResult> RestartLoop::AnswerFailure(const AttemptOutcome& outcome,
                                                    const Judgment& judgment) {
  if (!run().is_open() && !invocation_.uses_library && runs_.count() == 0) {
    const absl::Status opened =
        RunToEnd(loop_, [this](const Done& done) { run().OpenDefault(done); });
    if (!opened.ok()) console_.Say("no journal or log is kept: ", opened.message());
  }
  if (run().is_open()) workers_.worker()->log().OpenIn(run().logs());
  Failure failure;
  failure.progressed = outcome.progressed;
  failure.doubtful = outcome.doubtful;
  failure.diagnostic = outcome.diagnostic;
  if (judgment.kind == Judgment::kFailed) Assess(outcome, failure);
  attempts_without_progress_ =
      outcome.progressed && !outcome.doubtful ? 1 : attempts_without_progress_ + 1;
  attempts_.hang_watch().patience().NoteFailure(failure.kind == pb::HANG, outcome.progressed,
                                                fault_.step());

  if (auto result = EndedElsewhere()) return result;
  const Decision decision = DecideOn(outcome, failure);
  policy_ = decision.state;
  next_ = decision.action;
  if (failure.kind != pb::NO_FAILURE) {
    runs_.NoteFault(fault_.seen_monotonic_ns());
    RecordFailure(decision, outcome.diagnostic);
  }
  if (run().options().diagnose()) {
    if (outcome.exit && outcome.exit->code == kExitEnvironment)
      return RunResult{Ended::FAILED, kExitEnvironment};
    return RunResult{Ended::FAILED, kExitGaveUp, fault_.advice()};
  }
  if (decision.ends_run()) {
    return RunResult::AfterFault(
        decision, outcome, fault_, attempts_without_progress_,
        decision.action == Decision::kNoPeers ? WhyNoPeers(outcome) : will_not_resume_);
  }
  if (outcome.spans_machines) {
    pb::FaultNotice notice;
    *notice.mutable_fault() = fault_;
    notice.set_progressed(failure.progressed);
    machines_.Announce(notice);
  }
  return PrepareRetry(decision, failure.kind);
}

void RestartLoop::Assess(const AttemptOutcome& outcome, Failure& failure) {
  const pb::Fault earlier = std::exchange(fault_, FaultOf(outcome, MonotonicNanos()));
  NamePlace(loop_, *workers_.worker(), invocation_.working_dir, fault_);
  failure.passing = MayPass(outcome);
  failure.had_state = run().had_state() || script_.has_resumed();
  if (outcome.spans_machines) MergeNotice(outcome, failure);
  lifetime_ = outcome.lifetime;
  after_loop_ = outcome.report.finished;
  if (outcome.report.restored) resumed_step_ = outcome.report.restored->id().step();
  std::string detail;
  if (outcome.diagnostic) {
    // Under watch, the same fault can end the program in another way.
    const bool less_telling = fault_.kind() == pb::USER_ERROR || fault_.kind() == pb::CRASH;
    if (less_telling && !outcome.progressed && earlier.kind() != pb::NO_FAILURE) {
      fault_.set_kind(earlier.kind());
      fault_.set_error(earlier.error());
      fault_.set_advice(earlier.advice());
    }
    detail = diagnostics_.ReadRerun(fault_);
  }
  if (fault_.kind() == pb::USER_ERROR && run().is_unedited() && attempt_ > 1 &&
      !outcome.steps_done && !outcome.report.restored) {
    fault_.set_advice(
        "The restart failed before it reached the training, perhaps over files that the last "
        "attempt left. The saved state is kept: remove the cause without editing the script, and "
        "the same command continues.");
  }
  console_.Say(DescribeFault(fault_), detail.empty() ? "" : "\n", detail);

  failure.kind = fault_.kind();
  if (outcome.uses_library) {
    failure.step_can_be_skipped = fault_.step() >= 0 && !after_loop_ && !outcome.between_loops;
  } else {
    will_not_resume_ = script_.WhyItWillNotResume();
    failure.suspect_checkpoint =
        failure.kind == pb::USER_ERROR && MayComeFromDamagedFile(fault_.error()) &&
        script_.CanTryOlder(lifetime_,
                            !run().options().diagnose() && !policy_.tried_older_checkpoint);
  }
  failure.was_rejected_before = earlier.kind() == pb::BAD_STEP && earlier.step() == fault_.step();
  if (failure.kind == pb::CORRUPTION) failure.gpu_is_bad = library().CountCorruption();
  if (failure.kind == pb::HARDWARE) {
    workers_.Clear();
    for (SupervisedRun& one : runs_.all()) one.library.DistrustGpu();
    failure.gpu_is_bad = diagnostics_.GpuFailsCheck();
  }
}

void RestartLoop::MergeNotice(const AttemptOutcome& outcome, Failure& failure) {
  const bool lost_peer = fault_.kind() == pb::COMMUNICATION;
  const std::optional<pb::FaultNotice>& notice = machines_.Ask(lost_peer);
  if (!notice || !notice->has_fault()) return;
  const bool knows_better = outcome.report.fault || notice->fault().kind() == pb::COMMUNICATION;
  if (knows_better && !lost_peer && fault_.has_rank()) return;
  const int64_t seen_ns = fault_.seen_monotonic_ns();  // Its clock is not ours.
  fault_ = notice->fault();
  fault_.set_seen_monotonic_ns(seen_ns);
  // That machine goes on, which after a fault of this kind it does only to wait for its GPU.
  failure.passing = fault_.kind() == pb::ENVIRONMENT && notice->exit_code() == 0;
  if (notice->has_progressed()) failure.progressed = notice->progressed();
}

// Empty unless a new launch would wait for peers that never come.
std::string RestartLoop::WhyNoPeers(const AttemptOutcome& outcome) const {
  if (invocation_.uses_library && outcome.has_ranks && RunsInsideRank(invocation_.command)) {
    return "a rank cannot be restarted from inside its launcher. The same command continues the "
           "run; with `relight run --` before the launcher, it would go on by itself.";
  }
  if (outcome.spans_machines && outcome.report.finished) {
    return "training is complete, and other machines may have left. The same command runs the "
           "code after the loop again.";
  }
  return "";
}

Decision RestartLoop::DecideOn(const AttemptOutcome& outcome, const Failure& failure) const {
  const pb::Options& options = run().options();
  if (options.diagnose()) return Decision();
  PolicyLimits limits;
  limits.may_restart = attempts_.MayRestart() && will_not_resume_.empty();
  if (options.has_max_restarts()) limits.max_restarts = options.max_restarts();
  limits.skips_left = library().skips_left();
  limits.peers_can_rejoin = WhyNoPeers(outcome).empty();
  // Machines could not be sure to begin a diagnostic rerun together.
  limits.may_diagnose = !machines_.following();
  return Decide(limits, policy_, failure);
}

void RestartLoop::RecordFailure(const Decision& decision, bool diagnostic) {
  pb::Event event;
  Failed& failed = *event.mutable_failed();
  *failed.mutable_fault() = fault_;
  failed.set_answer(AnswerFor(decision.action));
  failed.set_delay_seconds(absl::ToDoubleSeconds(decision.delay));
  failed.set_diagnostic(diagnostic);
  events().Record(std::move(event));
}

std::optional<RunResult> RestartLoop::PrepareRetry(const Decision& decision, pb::FailureKind kind) {
  console_.Say(DescribeRetry(decision, fault_));
  if (kind == pb::DEVICE_OOM || kind == pb::HOST_OOM) {
    workers_.ForbidStandby();
    if (kind == pb::HOST_OOM) workers_.ForbidForks();
    workers_.Clear();
    for (SupervisedRun& one : runs_.all()) {
      if (one.context.is_open()) one.library.GiveUpMemory(kind);
    }
  }
  if (decision.action != Decision::kRestart) library().PutRescuedOnDisk();
  if (decision.action == Decision::kSkipStep) {
    if (auto skipped = library().SkipStep(fault_.step()); !skipped.ok())
      return RunResult::Failed(skipped);
  }
  if (decision.delay > absl::ZeroDuration())
    stop_.Await([this] { return stop_.requested(); }, decision.delay);
  return std::nullopt;
}

}  // namespace relight
