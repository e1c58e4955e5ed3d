// The supervisor's dealings with a script that writes checkpoints of its own.
#pragma once

#include <memory>
#include <string>

#include "recovery/policy/run_result.h"
#include "recovery/scripts/script_run.h"
#include "recovery/storage/mirror_scheduler.h"

namespace relight {

// For the loop's thread. Its ScriptRun is touched only by jobs of `files`. A call that returns
// something runs the loop. For a command that names no checkpoints, there are none.
class SupervisedScript {
 public:
  SupervisedScript(EventLoop& loop, Console& console, FileThread& files, const StopRequest& stop,
                   const Invocation& invocation, RunContext& run, MirrorScheduler& mirror)
      : loop_(loop),
        console_(console),
        files_(files),
        stop_(stop),
        invocation_(invocation),
        run_(run),
        mirror_(mirror) {}

  // Refuses mistakes in the options, and writes nothing.
  absl::Status Create(const pb::Options& asked);
  // With the run directory open. From now on it follows the script's files, since a kill leaves no
  // time to record them.
  absl::Status Open();
  void StopFollowing();

  // Backs the newest checkpoint up, and chooses what the attempt resumes from.
  absl::StatusOr<ScriptResumer::Launch> BeginAttempt(int attempt, bool from_older);
  // A script's command has really trained once it has written a checkpoint. While that is being
  // recorded, it is busy and so is the RunContext.
  void BeginRunIfWritten();
  bool busy() const { return busy_; }
  bool has_resumed() const { return !checkpoint_.empty(); }
  // Adds the script's progress.
  absl::Status EndAttempt(AttemptOutcome& outcome);

  // For a script that has exited 0.
  RunResult Result();
  // Empty unless it can be seen that the next attempt would start over, with something to lose.
  std::string WhyItWillNotResume();
  // Whether it may have failed on its checkpoint, and an older one is there or can be fetched.
  bool CanTryOlder(absl::Duration lifetime, bool may_fetch);

 private:
  // Runs `job` on the ScriptRun.
  template <typename Result, typename Job>
  absl::StatusOr<Result> Ask(const Job& job) {
    return files_.Wait(
        [script = script_, job]() -> absl::StatusOr<Result> { return job(*script); });
  }
  void LookLater();
  absl::Status BackUpNewest(int attempt);

  EventLoop& loop_;
  Console& console_;
  FileThread& files_;
  const StopRequest& stop_;
  const Invocation& invocation_;
  RunContext& run_;
  MirrorScheduler& mirror_;
  std::shared_ptr<ScriptRun> script_;
  EventLoop::Watch next_look_;
  std::string checkpoint_;  // That the latest attempt resumed from.
  bool following_ = false;
  bool has_written_ = false;
  bool has_backed_up_ = false;
  bool busy_ = false;
  std::optional<absl::Status> begun_;
};

}  // namespace relight
