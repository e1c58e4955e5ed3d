#include "recovery/supervisor/attempt.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "proto/json.h"
#include "recovery/launch/launchers.h"
#include "recovery/policy/judge.h"
#include "recovery/policy/messages.h"

namespace relight {
namespace {

constexpr absl::Duration kNow = absl::ZeroDuration();
constexpr absl::Duration kTimeToSayHello = absl::Seconds(2);
constexpr absl::Duration kTimeToImport = absl::Minutes(1);   // A framework that has a Trainer.
constexpr absl::Duration kTimeToLeave = absl::Seconds(2);    // After a worker has reported a fault.
constexpr absl::Duration kTimeToDump = absl::Minutes(1);     // The same, in a diagnostic rerun.
constexpr absl::Duration kLinger = absl::Milliseconds(200);  // A `tee` may have more to write.

}  // namespace

bool AttemptRunner::MayRestart() const {
  const pb::Options& options = run().options();
  return runs_.uses_library() || !options.checkpoints().empty() || !options.resume_args().empty() ||
         options.has_max_restarts();
}

absl::StatusOr<AttemptOutcome> AttemptRunner::Run(const AttemptPlan& plan) {
  const bool from_standby = workers_.standby() != nullptr && !plan.looks_for;
  RETURN_IF_ERROR(Start(plan, from_standby));
  Watched attempt{plan, *workers_.worker(), MonotonicNanos()};
  Watch(attempt);
  attempt.worker.DrainOutput();

  AttemptOutcome outcome = attempt.worker.Outcome();
  outcome.diagnostic = plan.looks_for.has_value();
  outcome.from_standby = from_standby;
  outcome.forked = attempt.worker.is_forked() && MayRestart();
  outcome.uses_library = runs_.uses_library();
  outcome.hang = attempt.hang;
  outcome.timed_out = attempt.timed_out;
  outcome.spans_machines = attempt.spans_machines;
  outcome.lifetime = Since(attempt.started_ns);
  outcome.progressed = runs_.EndAttempt();
  // A program that draws its names at random would train the same runs for ever.
  outcome.doubtful = outcome.progressed && attempt.worker.runs().began_anew();
  if (!runs_.uses_library())
    RETURN_IF_ERROR(Escalate(script_.EndAttempt(outcome), ErrorKind::kStorage));
  if (MayComeFromFork(outcome)) workers_.ForbidForks();
  return outcome;
}

absl::Status AttemptRunner::Start(const AttemptPlan& plan, bool from_standby) {
  pb::Event event;
  LibraryRun::Terms terms = plan.terms;
  if (from_standby) {
    workers_.PromoteStandby();
    terms.predecessor_alive = !workers_.PredecessorsGone();
  } else {
    workers_.Clear();
    const std::optional<bool> others_ended = barrier_.Pass();
    ASSIGN_OR_RETURN(const ScriptResumer::Launch resume,
                     script_.BeginAttempt(plan.number, plan.from_older));
    event.mutable_launched()->set_checkpoint_file(ValidUtf8(resume.checkpoint));
    ASSIGN_OR_RETURN(Launch launch,
                     workers_.PrepareWorker(resume.command, plan.number, runs_.uses_library()));
    std::optional<Launch> rank_server;
    if (plan.looks_for) {
      RETURN_IF_ERROR(diagnostics_.PrepareRerun(*plan.looks_for, launch));
    } else {
      // A forked launcher is so early that it would join an old rendezvous that is left.
      const bool is_clear = others_ended.value_or(MostMachines(launch.argv) <= 1);
      rank_server = workers_.UsePreloaders(launch, plan.may_fork && is_clear, stop_);
    }
    if (stop_.requested()) return absl::CancelledError("the run was stopped");
    RETURN_IF_ERROR(workers_.StartWorker(launch, std::move(rank_server)));
  }
  RETURN_IF_ERROR(runs_.BeginAttempt(*workers_.worker(), plan.number, terms));
  event.mutable_launched()->set_diagnostic(plan.looks_for.has_value());
  event.mutable_launched()->set_from_standby(from_standby);
  events().Record(std::move(event));
  return absl::OkStatus();
}

void AttemptRunner::Watch(Watched& attempt) {
  Worker& worker = attempt.worker;
  const auto tell = [&] {
    if (machines_.expected()) return;  // Its launcher may wait for them for any time.
    if (!MayRestart() && !attempt.plan.looks_for && !worker.connected() && !worker.exit() &&
        !worker.roll().HasFramework()) {
      console_.Say(kWillOnlyExplain);
    }
  };
  EventLoop::Watch later_notice;
  const EventLoop::Watch notice = loop_.After(kTimeToSayHello, [&] {
    later_notice = loop_.After(worker.roll().HasArrays() ? kTimeToImport : kNow, tell);
  });
  const EventLoop::Watch time_limit = loop_.After(attempt.plan.time_limit, [&] {
    attempt.timed_out = !worker.exit();
    worker.KillAfter(kNow);
  });
  hang_watch_.Restart();
  const auto is_over = [&] {
    ServeWorkers(attempt);
    LookForHang(attempt);
    PassStopOn(attempt);
    BoundWhatIsLeft(attempt);
    FollowOtherMachines(attempt);
    if (busy()) return false;  // What the worker has said since is not known yet.
    EndRanksTogether(attempt);
    if (library().rescuer().running() && !stop_.at_once()) return false;
    return worker.gone() || StandbyCanTakeOverNow(worker);
  };
  loop_.RunUntil([&] { return is_over() || attempt.hang; });
  if (!attempt.hang) return;
  worker.KillAsHung([this] { return stop_.requested(); });
  loop_.RunUntil(is_over);
}

void AttemptRunner::ServeWorkers(const Watched& attempt) {
  Worker& worker = attempt.worker;
  if (workers_.PredecessorsGone()) runs_.NotePredecessorGone();
  // A run that is only passed again gets no log.
  if (!busy() && run().is_open() && (!library().finished() || !worker.log().is_open())) {
    runs_.count() > 1 ? worker.log().GoOnIn(run().logs()) : worker.log().OpenIn(run().logs());
  }
  if (run().MustSpareMemory()) {
    workers_.ForbidStandby();
    workers_.ForbidForks();
  }
  if (!busy() && !runs_.uses_library()) script_.BeginRunIfWritten();
  if (!busy() && workers_.standby() != nullptr) requests_.Serve(workers_.standby());
  if (!busy()) requests_.Serve(workers_.worker());
  workers_.TendStandby(attempt.plan.number + 1,
                       !attempt.plan.looks_for && !worker.session().fault && !worker.exit());
  if (!worker.exit() && !stop_.requested()) TendPreloader(attempt);
}

// Not earlier, so that it takes no time from the first start.
void AttemptRunner::TendPreloader(const Watched& attempt) {
  if (runs_.uses_library()) {
    const auto& restored = attempt.worker.session().restored;
    if (!restored || attempt.worker.StepsDone() <= restored->id().step()) return;
    workers_.CloseRecords();
  } else if (!MayRestart() || Since(attempt.started_ns) < kTimeToSayHello) {
    return;
  }
  workers_.TendPreloaders();
}

void AttemptRunner::LookForHang(Watched& attempt) {
  Worker& worker = attempt.worker;
  if (worker.killed() || worker.exit() || stop_.requested()) return;
  if (requests_.busy()) return hang_watch_.Restart();  // It may be waiting for the reply.
  // Once it has trained, an unedited script may well wait for input, or serve.
  if (runs_.uses_library() && run().is_unedited() && worker.session().finished)
    return hang_watch_.Restart();
  attempt.hang = hang_watch_.Check(worker, runs_.uses_library(), run().options());
}

void AttemptRunner::PassStopOn(Watched& attempt) {
  Worker& worker = attempt.worker;
  // Ranks tell each other, and their launcher signals them also when a peer has failed.
  if (const int signal = worker.progress().stop_signal;
      IsStopSignal(signal) && !worker.HasRanks()) {
    stop_.Request(signal, SignalName(signal));  // It was sent to the worker alone.
  }
  const std::optional<pb::FromWorker::Leaving>& leaving = worker.session().leaving;
  if (leaving && leaving->reason() == pb::FromWorker::Leaving::STOPPED &&
      !std::exchange(attempt.worker_has_stopped, true)) {
    const int signal = leaving->signal();
    stop_.Request(signal,
                  IsStopSignal(signal) ? SignalName(signal) : StopAtStepCause(run().options()));
    attempt.stop_passed_on = false;  // Its last snapshot must not wait for its clean-up.
  }
  if (stop_.at_once() || !run().ownership().ok()) return worker.KillAfter(kNow);
  if (!stop_.requested()) return;
  workers_.DismissStandby();
  if (runs_.uses_library() && (!worker.session().has_plan || attempt.plan.looks_for)) {
    return worker.KillAfter(kNow);  // It has nothing to save.
  }
  if (std::exchange(attempt.stop_passed_on, true)) return;

  if (runs_.uses_library()) {
    for (const auto& connection : worker.connections())
      connection->progress().stop_signal = stop_.signal();
    // A scheduler may kill before the step ends, whatever the grace period is.
    library().SaveWhileHeldUp();
    // The rest of the grace period is for writing the checkpoint.
    const absl::Duration saving =
        std::clamp(2 * library().saver().last_duration(), stop_.grace() / 2, stop_.grace() * 0.9);
    worker.KillAfter(stop_.grace_left() - saving);
  } else {
    if (!stop_.command_has_signal()) worker.tree().AskToStop(stop_.signal());
    worker.KillAfter(stop_.grace_left());
  }
}

void AttemptRunner::BoundWhatIsLeft(const Watched& attempt) {
  Worker& worker = attempt.worker;
  const bool faulted = worker.session().fault.has_value();
  if (faulted) library().rescuer().Start(*worker.session().fault);
  if (faulted && !library().rescuer().running()) {
    worker.KillAfter(attempt.plan.looks_for ? kTimeToDump : kTimeToLeave);
  }
  if (!worker.exit()) return;
  if (!stop_.requested()) return worker.KillAfter(faulted ? kNow : kLinger);

  // The signal may have ended a wrapper script, around a program that has yet to save.
  if (runs_.uses_library() && !worker.connected()) worker.KillAfter(kLinger);
}

void AttemptRunner::FollowOtherMachines(Watched& attempt) {
  if (const auto job = run().earlier().interrupted_job; job && !busy()) {
    machines_.AnnounceLoss(run().options().dir(), *job);
  }
  if (attempt.worker.SpansMachines()) {
    attempt.spans_machines = true;
    const std::vector<Connection*> trainers = attempt.worker.Trainers();
    for (const Connection* trainer : trainers) {
      if (const auto& restored = trainer->session().restored) {
        machines_.Follow(run().options().dir(), restored->job_id());
        barrier_.Note({run().options().dir(), restored->job_id(), trainers[0]->session().rank,
                       static_cast<int>(trainers.size()), trainer->session().ranks});
      }
    }
  }
  // A notice on the job before this one matters only if it ends the run.
  const std::optional<pb::FaultNotice>& notice = machines_.notice();
  if (notice && (attempt.spans_machines || notice->exit_code() != 0))
    attempt.worker.KillAfter(kNow);
}

void AttemptRunner::EndRanksTogether(const Watched& attempt) {
  Worker& worker = attempt.worker;
  if (!worker.HasRanks()) return;
  const auto has_left = [](Connection* one) { return one->session().leaving && !one->connected(); };
  if (const std::optional<RankFailure> failure = worker.FirstFailure()) {
    if (!attempt.plan.looks_for) return worker.KillAfter(failure->patience);
    if (!worker.Lead().connected()) worker.KillAfter(kTimeToLeave);
  } else if (absl::c_all_of(worker.Trainers(), has_left)) {
    worker.KillAfter(kLinger);  // The launcher takes this for a failure, and may start them again.
  }
}

bool AttemptRunner::StandbyCanTakeOverNow(const Worker& worker) const {
  // Only a dead context is sure to write nothing more into the slots.
  const std::optional<pb::Fault>& fault = worker.session().fault;
  return fault && fault->kind() == pb::CONTEXT_FAULT && workers_.standby() != nullptr &&
         workers_.PredecessorsGone();
}

}  // namespace relight
