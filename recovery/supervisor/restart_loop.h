// Runs attempt after attempt, as the policy decides, until the run ends.
#pragma once

#include <optional>

#include "recovery/policy/policy.h"
#include "recovery/scripts/script_run.h"
#include "recovery/supervisor/attempt.h"
#include "recovery/supervisor/run_result.h"

namespace relight {

class RestartLoop {
 public:
  RestartLoop(Parts& parts, ScriptRun script);

  RunResult Run();

 private:
  RunResult TryUntilTheEnd();
  absl::StatusOr<Attempt::Setup> StartAttempt();
  LibraryRun::Terms TermsFor(bool diagnostic) const;

  // Each returns the run's result, if that is what it comes to.
  std::optional<RunResult> EndedOnPurpose(const Attempt& attempt);
  std::optional<RunResult> EndedElsewhere();
  std::optional<RunResult> AnswerFailure(Attempt& attempt, bool progressed);
  std::optional<RunResult> PrepareRetry(const Decision& decision, pb::FailureKind kind);

  Failure Assess(Attempt& attempt, bool progressed);
  // Makes one account of a failure out of this machine's and the others'.
  void CompareNotes(const Attempt& attempt, Failure& failure);
  Decision DecideOn(const Attempt& attempt, Failure failure) const;
  // Whether the script can be given an earlier version of its checkpoint.
  bool FetchEarlierCopy();
  absl::Status BackUpNewest();
  void LookAtScriptsFiles();
  // A script's command has really trained once it has written a checkpoint.
  void BeginIfScriptHasWritten();
  RunResult EndOfScript();
  void RecordFailure(const Attempt& attempt, const Decision& decision);
  RunResult ResultFor(const Attempt& attempt, const Decision& decision) const;

  Parts& parts_;
  ScriptRun script_;
  EventLoop::Watch next_look_;
  int attempts_ = 0;
  bool started_over_ = false;
  bool seeded_again_ = false;
  bool has_backed_up_ = false;
  absl::Status script_begun_;
  int attempts_without_progress_ = 0;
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
