// The command's live launches: the worker, its standby, and those on their way out.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "recovery/supervisor/first_launch.h"
#include "recovery/supervisor/run_context.h"
#include "recovery/supervisor/worker.h"

namespace relight {

class WorkerSet {
 public:
  WorkerSet(Surroundings& around, const Invocation& invocation, RunContext& run,
            FirstLaunch& first_launch);

  // The launch of `command` as attempt `attempt`, with the environment that every worker gets.
  Launch LaunchFor(std::vector<std::string> command, int attempt, bool uses_library) const;

  // Either replaces the worker. The old one is kept until it is gone.
  absl::Status StartWorker(Launch launch);
  void PromoteStandby();

  // Starts a standby, or sends it away, as the worker's reports and its own health require.
  void TendStandby(int next_attempt);
  void DismissStandby();
  // For the rest of the command.
  void ForbidStandby();

  // Whether every launch but the worker and the standby is gone.
  bool PredecessorsGone();
  // Kills what is left of all but the standby, and waits until it is gone.
  void Clear();

  void FollowWindowSize();

  Worker* worker() const { return worker_.get(); }
  Worker* standby() const { return standby_.get(); }

 private:
  absl::Status StartStandby(int attempt);
  void Retire(std::unique_ptr<Worker> worker);

  Surroundings& around_;
  const Invocation& invocation_;
  RunContext& run_;
  FirstLaunch& first_launch_;
  uint32_t new_connections_ = 0;
  std::unique_ptr<Worker> worker_;
  std::unique_ptr<Worker> standby_;
  std::vector<std::unique_ptr<Worker>> retired_;
  bool standby_forbidden_ = false;
  bool obstacle_told_ = false;
};

}  // namespace relight
