// Runs attempt after attempt, as the policy decides, until the run ends.
#pragma once

#include <optional>
#include <string>

#include "recovery/policy/judge.h"
#include "recovery/supervisor/attempt.h"

namespace relight {

// Holds all that the policy remembers between attempts. Its methods run the loop.
class RestartLoop {
 public:
  RestartLoop(EventLoop& loop, Console& console, StopRequest& stop, const Invocation& invocation,
              ProgramRuns& runs, WorkerSet& workers, SupervisedScript& script,
              OtherMachines& machines, Diagnostics& diagnostics, AttemptRunner& attempts)
      : loop_(loop),
        console_(console),
        stop_(stop),
        invocation_(invocation),
        runs_(runs),
        workers_(workers),
        script_(script),
        machines_(machines),
        diagnostics_(diagnostics),
        attempts_(attempts) {}

  RunResult Run();

 private:
  RunContext& run() const { return runs_.current().context; }
  LibraryRun& library() const { return runs_.current().library; }
  EventSink& events() const { return runs_.current().events; }
  AttemptPlan PlanAttempt();
  RunResult Stopped() const { return RunResult::Stopped(stop_.cause(), stop_.interrupted()); }

  // Exit 0 would delete an unedited script's runs, so it counts only if nothing belies it.
  RunResult UnlessUnfinished(const AttemptOutcome& outcome, RunResult result) const;

  // Each returns the run's result, if that is what it comes to.
  std::optional<RunResult> RunAttempt();
  std::optional<RunResult> EndedElsewhere();
  std::optional<RunResult> AnswerFailure(const AttemptOutcome& outcome, const Judgment& judgment);
  std::optional<RunResult> PrepareRetry(const Decision& decision, pb::FailureKind kind);

  // Finds the fault, says it, and adds to `failure` what the policy needs to know of it.
  void Assess(const AttemptOutcome& outcome, Failure& failure);
  // Makes one account of a failure out of this machine's and the others'.
  void MergeNotice(const AttemptOutcome& outcome, Failure& failure);
  std::string WhyNoPeers(const AttemptOutcome& outcome) const;
  Decision DecideOn(const AttemptOutcome& outcome, const Failure& failure) const;
  void RecordFailure(const Decision& decision, bool diagnostic);

  EventLoop& loop_;
  Console& console_;
  StopRequest& stop_;
  const Invocation& invocation_;
  ProgramRuns& runs_;
  WorkerSet& workers_;
  SupervisedScript& script_;
  OtherMachines& machines_;
  Diagnostics& diagnostics_;
  AttemptRunner& attempts_;

  int attempt_ = 0;
  int attempts_without_progress_ = 0;
  FreeRestarts free_restarts_;
  PolicyState policy_;
  Decision::Action next_ = Decision::kRestart;

  // Of the latest failure.
  pb::Fault fault_;
  std::optional<int64_t> resumed_step_;
  bool after_loop_ = false;
  std::string will_not_resume_;  // Why.
  absl::Duration lifetime_;
};

}  // namespace relight
