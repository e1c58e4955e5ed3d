// The command's live launches: the worker, its standby, and those on their way out.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "recovery/launch/first_launch.h"
#include "recovery/loop/stop_request.h"
#include "recovery/workers/preloader.h"
#include "recovery/workers/worker.h"

namespace relight {

// A launch stays here until all of its processes are gone. For the loop's thread.
class WorkerSet {
 public:
  // `options` are the run's, and may change.
  WorkerSet(EventLoop& loop, Console& console, FileThread& files, const StopRequest& stop,
            const Invocation& invocation, const pb::Options& options, FirstLaunch& first_launch)
      : loop_(loop),
        console_(console),
        files_(files),
        stop_(stop),
        invocation_(invocation),
        options_(options),
        first_launch_(first_launch),
        preloader_(loop, console, invocation.command),
        ranks_preloader_(loop, console, /*command=*/{}) {}

  void set_wandb_run_id(std::string id) { wandb_run_id_ = std::move(id); }

  // The launch of `command` as attempt `attempt`. It runs the loop.
  absl::StatusOr<Launch> PrepareWorker(std::vector<std::string> command, int attempt,
                                       bool uses_library);

  // Makes `launch` a fork, or else has it record its imports. Likewise for its ranks, whose server
  // it gives. It runs the loop.
  std::optional<Launch> UsePreloaders(Launch& launch, bool may_fork, StopRequest& stop);

  // Either replaces the worker. The old one is kept until it is gone.
  absl::Status StartWorker(const Launch& launch, std::optional<Launch> rank_server);
  void PromoteStandby();

  // Starts a standby, or sends it away, as the worker's reports and its own health require.
  void TendStandby(int next_attempt, bool may_start);
  void DismissStandby();
  // For the rest of the command.
  void ForbidStandby();

  // The worker trains, so what it imports from here on is of no use to a restart.
  void CloseRecords();
  // Starts each preloader that is wanted and does not run.
  void TendPreloaders();
  // For the rest of the command.
  void ForbidForks();

  // Whether every launch but the worker and the standby is gone.
  bool PredecessorsGone();
  // Kills what is left of all but a worker that still lives, and runs the loop until all is gone.
  void Clear();

  void FollowWindowSize();

  const std::shared_ptr<Worker>& worker() const { return worker_; }
  const std::shared_ptr<Worker>& standby() const { return standby_; }

 private:
  Launch LaunchFor(std::vector<std::string> command, int attempt, bool uses_library) const;
  absl::Status StartStandby(const absl::StatusOr<Launch>& launch);
  void Tend(Preloader& preloader);
  void DoWithoutStandby(std::string_view obstacle);
  void Retire(std::shared_ptr<Worker> worker);

  EventLoop& loop_;
  Console& console_;
  FileThread& files_;
  const StopRequest& stop_;
  const Invocation& invocation_;
  const pb::Options& options_;
  FirstLaunch& first_launch_;
  Preloader preloader_;
  Preloader ranks_preloader_;
  std::string wandb_run_id_;
  uint32_t connection_count_ = 0;
  std::shared_ptr<Worker> worker_;
  std::shared_ptr<Worker> standby_;
  std::vector<std::shared_ptr<Worker>> retired_;
  bool standby_coming_ = false;  // Its launch is being prepared.
  bool preloader_coming_ = false;
  bool standby_forbidden_ = false;
  bool obstacle_told_ = false;
};

}  // namespace relight
