#include "recovery/supervisor/worker_set.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"

namespace relight {
namespace {

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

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

WorkerSet::WorkerSet(Surroundings& around, const Invocation& invocation, RunContext& run,
                     FirstLaunch& first_launch)
    : around_(around), invocation_(invocation), run_(run), first_launch_(first_launch) {}

Launch WorkerSet::LaunchFor(std::vector<std::string> command, int attempt,
                            bool uses_library) const {
  Launch launch;
  launch.argv = std::move(command);
  launch.program = first_launch_.code().Substitute().value_or(invocation_.program);
  launch.environment["RELIGHT_ATTEMPT"] = absl::StrCat(attempt);
  launch.environment["WANDB_RUN_ID"] = run_.WandbRunId();
  launch.environment[kSeedVariable] =
      absl::StrCat(first_launch_.seed().ForLaunch(run_.options().dir(), run_.options().fresh()));
  // Otherwise each attempt has its own order for a set of strings.
  if (Variable("PYTHONHASHSEED").empty()) launch.environment["PYTHONHASHSEED"] = "0";
  if (Variable("WANDB_RESUME").empty()) launch.environment["WANDB_RESUME"] = "allow";
  if (run_.options().lightning() || !Variable("RELIGHT_LIGHTNING").empty()) {
    launch.environment["RELIGHT_LIGHTNING"] = run_.options().lightning() ? "1" : "0";
  }
  if (uses_library) KeepFaultsFatal(launch);
  return launch;
}

absl::Status WorkerSet::StartWorker(Launch launch) {
  if (worker_ != nullptr) RETURN_IF_ERROR(first_launch_.PrepareRestart(launch));
  ASSIGN_OR_RETURN(auto worker,
                   Worker::Start(around_, launch, new_connections_, /*standby=*/false));
  Retire(std::exchange(worker_, std::move(worker)));
  first_launch_.FollowProcesses([this] { return worker_->tree().main_pid(); });
  return absl::OkStatus();
}

absl::Status WorkerSet::StartStandby(int attempt) {
  Launch launch = LaunchFor(invocation_.command, attempt, true);
  RETURN_IF_ERROR(first_launch_.PrepareStandby(launch));
  ASSIGN_OR_RETURN(standby_, Worker::Start(around_, launch, new_connections_, /*standby=*/true));
  return absl::OkStatus();
}

void WorkerSet::PromoteStandby() {
  Retire(std::exchange(worker_, std::move(standby_)));
  worker_->TakeOver();
}

void WorkerSet::TendStandby(int next_attempt) {
  if (standby_ != nullptr && !first_launch_.CheckInputs().ok()) DismissStandby();
  if (standby_ != nullptr && (standby_->exit() || standby_->session().fault)) {
    standby_->CatchUp();
    const std::string evidence = standby_->session().fault ? standby_->session().fault->error()
                                                           : standby_->output().Explain().evidence;
    if (!around_.stop.requested()) {
      around_.console.Say("the standby ",
                          standby_->exit() ? standby_->exit()->Describe() : "failed",
                          evidence.empty() ? "" : ": ", evidence, ". The run goes on without it.");
    }
    DismissStandby();
  }
  const auto room = std::exchange(worker_->session().standby_room, std::nullopt);
  if (!room || !run_.options().standby() || standby_forbidden_ || around_.stop.requested()) return;

  std::string obstacle = room->obstacle();
  if (obstacle.empty() && standby_ == nullptr) obstacle = StartStandby(next_attempt).message();
  if (obstacle.empty()) return;
  DismissStandby();
  if (!std::exchange(obstacle_told_, true)) around_.console.Say("no standby: ", obstacle);
}

void WorkerSet::DismissStandby() {
  if (standby_ != nullptr) standby_->KillAfter(absl::ZeroDuration());
  Retire(std::move(standby_));
}

void WorkerSet::ForbidStandby() {
  standby_forbidden_ = true;
  DismissStandby();
}

void WorkerSet::Retire(std::unique_ptr<Worker> worker) {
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
  // Not cut short by a second interrupt: killing takes moments, and nothing may be left behind.
  around_.loop.RunUntil([this] {
    if (worker_ != nullptr && (worker_->exit() || around_.stop.at_once())) {
      worker_->KillAfter(absl::ZeroDuration());
    }
    return PredecessorsGone() && (worker_ == nullptr || worker_->gone());
  });
}

void WorkerSet::FollowWindowSize() {
  for (Worker* worker : {worker_.get(), standby_.get()}) {
    if (worker != nullptr && worker->relay().FollowWindowSize()) worker->tree().SignalAll(SIGWINCH);
  }
}

}  // namespace relight
