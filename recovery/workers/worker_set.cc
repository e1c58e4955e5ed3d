#include "recovery/workers/worker_set.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "recovery/launch/launchers.h"
#include "recovery/launch/python_startup.h"

namespace relight {
namespace {

std::string_view Variable(const char* name) { return absl::NullSafeStringView(std::getenv(name)); }

// With `skip_abort`, the work queued behind a faulting kernel still runs, commit marks included.
void KeepFaultsFatal(Launch& launch) {
  constexpr char kFlags[] = "CUDA_COREDUMP_GENERATION_FLAGS";
  constexpr char kCpuDump[] = "CUDA_ENABLE_CPU_COREDUMP_ON_EXCEPTION";
  if (absl::StrContains(Variable(kFlags), "skip_abort")) {
    const auto kept = [](std::string_view flag) {
      return !absl::StrContains(flag, "skip_abort") && !absl::StripAsciiWhitespace(flag).empty();
    };
    const std::string flags = absl::StrJoin(absl::StrSplit(Variable(kFlags), ',', kept), ",");
    launch.environment[kFlags] = flags.empty() ? std::nullopt : std::optional(flags);
  }
  if (Variable(kCpuDump) == "0") launch.environment[kCpuDump] = std::nullopt;  // Its older name.
}

}  // namespace

Launch WorkerSet::LaunchFor(std::vector<std::string> command, int attempt,
                            bool uses_library) const {
  Launch launch;
  launch.argv = std::move(command);
  launch.program = invocation_.program;
  launch.environment["RELIGHT_ATTEMPT"] = absl::StrCat(attempt);
  launch.environment["WANDB_RUN_ID"] = wandb_run_id_;
  // Otherwise each attempt has its own order for a set of strings.
  if (Variable("PYTHONHASHSEED").empty()) launch.environment["PYTHONHASHSEED"] = "0";
  if (Variable("WANDB_RESUME").empty()) launch.environment["WANDB_RESUME"] = "allow";
  if (options_.lightning() || !Variable("RELIGHT_LIGHTNING").empty()) {
    launch.environment["RELIGHT_LIGHTNING"] = options_.lightning() ? "1" : "0";
  }
  AddPythonStartup(launch);
  if (uses_library) KeepFaultsFatal(launch);
  return launch;
}

absl::StatusOr<Launch> WorkerSet::PrepareWorker(std::vector<std::string> command, int attempt,
                                                bool uses_library) {
  const auto purpose = worker_ == nullptr ? FirstLaunch::kFirst : FirstLaunch::kRestart;
  const Launch launch = LaunchFor(std::move(command), attempt, uses_library);
  return RunToEnd<absl::StatusOr<Launch>>(
      loop_, [&](auto done) { first_launch_.Prepare(launch, purpose, options_, done); });
}

std::optional<Launch> WorkerSet::UsePreloaders(Launch& launch, bool may_fork, StopRequest& stop) {
  if (may_fork) ranks_preloader_.Hurry();
  if (!may_fork || !preloader_.Serve(launch, stop)) preloader_.Record(launch);
  Launch rank_server;
  if (may_fork && ranks_preloader_.Serve(rank_server, stop)) return rank_server;
  ranks_preloader_.Record(launch);
  return std::nullopt;
}

absl::Status WorkerSet::StartWorker(const Launch& launch, std::optional<Launch> rank_server) {
  ASSIGN_OR_RETURN(auto worker, Worker::Start(loop_, console_, files_, launch,
                                              std::move(rank_server), connection_count_,
                                              /*standby=*/false));
  Retire(std::exchange(worker_, std::move(worker)));
  first_launch_.FollowProcesses([this] { return worker_->tree().main_pid(); });
  return absl::OkStatus();
}

absl::Status WorkerSet::StartStandby(const absl::StatusOr<Launch>& launch) {
  RETURN_IF_ERROR(launch.status());
  ASSIGN_OR_RETURN(standby_,
                   Worker::Start(loop_, console_, files_, *launch, std::nullopt, connection_count_,
                                 /*standby=*/true));
  return absl::OkStatus();
}

void WorkerSet::PromoteStandby() {
  Retire(std::exchange(worker_, std::move(standby_)));
  worker_->TakeOver();
}

void WorkerSet::TendStandby(int next_attempt, bool may_start) {
  if (standby_ != nullptr && !first_launch_.CheckInputs().ok()) DismissStandby();
  if (standby_ != nullptr && (standby_->exit() || standby_->session().fault)) {
    standby_->CatchUp();
    const std::string evidence = standby_->session().fault ? standby_->session().fault->error()
                                                           : standby_->output().Explain().evidence;
    if (!stop_.requested()) {
      console_.Say("the standby ", standby_->exit() ? standby_->exit()->Describe() : "failed",
                   evidence.empty() ? "" : ": ", evidence, ". The run goes on without it.");
    }
    DismissStandby();
  }
  const auto room = worker_->Lead().TakeStandbyRoom();
  if (!room || !may_start || !options_.standby() || standby_forbidden_ || stop_.requested()) return;
  if (!room->obstacle().empty()) return DoWithoutStandby(room->obstacle());
  if (standby_ != nullptr || std::exchange(standby_coming_, true)) return;
  first_launch_.Prepare(LaunchFor(invocation_.command, next_attempt, true), FirstLaunch::kStandby,
                        options_, [this](const absl::StatusOr<Launch>& launch) {
                          if (!std::exchange(standby_coming_, false)) return;
                          if (auto started = StartStandby(launch); !started.ok())
                            DoWithoutStandby(started.message());
                        });
}

void WorkerSet::CloseRecords() {
  preloader_.CloseRecord();
  ranks_preloader_.CloseRecord();
}

void WorkerSet::TendPreloaders() {
  // Only machines whose ranks share a run wait for each other's old launchers to be gone.
  if (worker_->SpansMachines() || MostMachines(invocation_.command) == 1) Tend(preloader_);
  Tend(ranks_preloader_);
}

void WorkerSet::Tend(Preloader& preloader) {
  if (!preloader.is_wanted() || std::exchange(preloader_coming_, true)) return;
  // No attempt has this number, so a module that reads it comes out differently there.
  first_launch_.Prepare(LaunchFor(invocation_.command, 0, false), FirstLaunch::kStandby, options_,
                        [this, &preloader](absl::StatusOr<Launch> launch) {
                          preloader_coming_ = false;
                          launch.ok() ? preloader.Start(*std::move(launch)) : preloader.Forbid();
                        });
}

void WorkerSet::ForbidForks() {
  preloader_.Forbid();
  ranks_preloader_.Forbid();
}

void WorkerSet::DoWithoutStandby(std::string_view obstacle) {
  DismissStandby();
  if (!std::exchange(obstacle_told_, true)) console_.Say("no standby: ", obstacle);
}

void WorkerSet::DismissStandby() {
  standby_coming_ = false;
  if (standby_ != nullptr) standby_->KillAfter(absl::ZeroDuration());
  Retire(std::move(standby_));
}

void WorkerSet::ForbidStandby() {
  standby_forbidden_ = true;
  DismissStandby();
}

void WorkerSet::Retire(std::shared_ptr<Worker> worker) {
  if (worker != nullptr && !worker->gone()) retired_.push_back(std::move(worker));
}

bool WorkerSet::PredecessorsGone() {
  for (const auto& worker : retired_) {
    if (worker->exit()) worker->KillAfter(absl::ZeroDuration());
  }
  retired_.erase(std::remove_if(retired_.begin(), retired_.end(),
                                [](const auto& worker) { return worker->gone(); }),
                 retired_.end());
  return retired_.empty();
}

void WorkerSet::Clear() {
  DismissStandby();
  // Not cut short by a second interrupt: killing takes moments, and nothing may be left behind.
  loop_.RunUntil([this] {
    if (worker_ != nullptr && (worker_->exit() || stop_.at_once())) {
      worker_->KillAfter(absl::ZeroDuration());
    }
    return PredecessorsGone() && (worker_ == nullptr || worker_->gone()) &&
           preloader_.ClearDismissed() && ranks_preloader_.ClearDismissed();
  });
}

void WorkerSet::FollowWindowSize() {
  for (Worker* worker : {worker_.get(), standby_.get()}) {
    if (worker != nullptr && worker->relay().FollowWindowSize()) worker->tree().SignalAll(SIGWINCH);
  }
}

}  // namespace relight
