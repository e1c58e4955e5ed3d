#include "recovery/supervisor/attempt.h"

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "recovery/supervisor/messages.h"
#include "recovery/supervisor/run_result.h"

namespace relight {
namespace {

constexpr absl::Duration kNow = absl::ZeroDuration();
constexpr absl::Duration kTimeToSayHello = absl::Seconds(2);
constexpr absl::Duration kTimeToLeave = absl::Seconds(2);  // After a worker has reported a fault.
constexpr absl::Duration kTimeToDump = absl::Minutes(1);   // The same, in a diagnostic rerun.
constexpr absl::Duration kLinger =
    absl::Milliseconds(200);  // A `tee` may have lines left to write.
constexpr int kLogsKept = 50;

// Logs are numbered on across commands, and the oldest go.
std::string NextLogPath(const std::string& dir) {
  const auto path = [&](int number) {
    return absl::StrFormat("%s/logs/attempt-%04d.log", dir, number);
  };
  int last = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator it(dir + "/logs", error), end; !error && it != end;
       it.increment(error)) {
    const std::string name = it->path().filename();
    std::string_view digits = name;
    int number = 0;
    if (absl::ConsumePrefix(&digits, "attempt-") && absl::ConsumeSuffix(&digits, ".log") &&
        digits.size() < 10 && absl::SimpleAtoi(digits, &number)) {
      last = std::max(last, number);
    }
  }
  if (last >= kLogsKept) std::filesystem::remove(path(last + 1 - kLogsKept), error);
  return path(last + 1);
}

}  // namespace

Attempt::Attempt(Parts& parts, const Setup& setup)
    : parts_(parts), setup_(setup), worker_(*parts.workers.worker()) {}

void Attempt::Watch() {
  EventLoop& loop = parts_.around.loop;
  const EventLoop::Watch notice = loop.After(kTimeToSayHello, [this] {
    if (!parts_.MayRestart() && !setup_.diagnostic && !worker_.connected() && !worker_.exit()) {
      parts_.around.console.Say(kWillOnlyExplain);
    }
  });
  const EventLoop::Watch time_limit = loop.After(setup_.time_limit, [this] {
    timed_out_ = !worker_.exit();
    worker_.KillAfter(kNow);
  });
  parts_.hang_watch.Restart();
  loop.RunUntil([this] {
    ServeWorkers();
    setup_.each_turn();
    KeepLog();
    LookForHang();
    PassStopOn();
    BoundWhatIsLeft();
    FollowOtherMachines();
    EndRanksTogether();
    return worker_.gone() || StandbyCanTakeOverNow();
  });
  worker_.relay().Drain();
}

void Attempt::KeepLog() {
  if (!parts_.run.is_open() || parts_.run.home() == log_dir_) return;
  log_dir_ = parts_.run.home();
  log_path_ = NextLogPath(log_dir_);
  worker_.relay().LogTo(log_path_);
}

void Attempt::ServeWorkers() {
  WorkerSet& workers = parts_.workers;
  if (workers.PredecessorsGone()) parts_.library.NotePredecessorGone();
  if (workers.standby() != nullptr) parts_.requests.Serve(*workers.standby());
  parts_.requests.Serve(worker_);
  parts_.uses_library |= worker_.session().greeted;
  if (setup_.diagnostic || worker_.session().fault || worker_.exit())
    worker_.session().standby_room.reset();
  workers.TendStandby(setup_.number + 1);
}

void Attempt::LookForHang() {
  if (worker_.killed() || worker_.exit() || parts_.around.stop.requested()) return;
  hang_ = parts_.uses_library ? parts_.hang_watch.CheckLibrary(worker_, parts_.run.options())
                              : parts_.hang_watch.CheckScript(worker_, parts_.run.options());
  if (hang_) worker_.KillAfter(kNow);
}

void Attempt::PassStopOn() {
  StopRequest& stop = parts_.around.stop;
  // Ranks tell each other, and their launcher signals them also when a peer has failed.
  if (const int signal = worker_.progress().stop_signal;
      IsStopSignal(signal) && !worker_.HasRanks()) {
    stop.Request(signal, SignalName(signal));  // It was sent to the worker alone.
  }
  const std::optional<pb::FromWorker::Leaving>& leaving = worker_.session().leaving;
  if (leaving && leaving->reason() == pb::FromWorker::Leaving::STOPPED &&
      !std::exchange(worker_has_stopped_, true)) {
    const int signal = leaving->signal();
    stop.Request(signal,
                 IsStopSignal(signal) ? SignalName(signal) : StopAtStepCause(parts_.run.options()));
    stop_passed_on_ = false;  // Its last snapshot must not wait for its clean-up.
  }
  if (stop.at_once() || !parts_.run.ownership().ok()) return worker_.KillAfter(kNow);
  if (!stop.requested()) return;
  parts_.workers.DismissStandby();
  if (parts_.uses_library && (!worker_.session().has_plan || setup_.diagnostic)) {
    return worker_.KillAfter(kNow);  // It has nothing to save.
  }
  if (std::exchange(stop_passed_on_, true)) return;

  if (parts_.uses_library) {
    for (const auto& connection : worker_.connections())
      connection->progress().stop_signal = stop.signal();
    // A scheduler may kill before the step ends, whatever the grace period is.
    parts_.library.SaveWhileHeldUp();
    // The rest of the grace period is for writing the checkpoint.
    const absl::Duration saving = std::clamp(2 * parts_.library.saver().last_duration(),
                                             stop.grace() / 2, stop.grace() * 0.9);
    worker_.KillAfter(stop.grace_left() - saving);
  } else {
    if (!stop.command_has_signal()) worker_.tree().AskToStop(stop.signal());
    worker_.KillAfter(stop.grace_left());
  }
}

void Attempt::BoundWhatIsLeft() {
  const StopRequest& stop = parts_.around.stop;
  const bool faulted = worker_.session().fault.has_value();
  if (faulted) worker_.KillAfter(setup_.diagnostic ? kTimeToDump : kTimeToLeave);
  if (!worker_.exit()) return;
  if (!stop.requested()) return worker_.KillAfter(faulted ? kNow : kLinger);

  // The signal may have ended a wrapper script, around a program that has yet to save.
  if (parts_.uses_library && !worker_.connected()) worker_.KillAfter(kLinger);
}

void Attempt::FollowOtherMachines() {
  OtherMachines& machines = parts_.machines;
  if (const auto job = parts_.run.earlier().deserted_job) {
    machines.AnnounceLoss(parts_.run.options().dir(), *job);
  }
  if (worker_.SpansMachines()) {
    spans_machines_ = true;
    for (const Connection* connection : worker_.Trainers()) {
      if (const auto& restored = connection->session().restored) {
        machines.Follow(parts_.run.options().dir(), restored->job_id());
      }
    }
  }
  // A notice on the job before this one matters only if it ends the run.
  const std::optional<pb::FaultNotice>& notice = machines.notice();
  if (notice && (spans_machines_ || notice->exit_code() != 0)) worker_.KillAfter(kNow);
}

void Attempt::EndRanksTogether() {
  if (!worker_.HasRanks()) return;
  if (const std::optional<RankFailure> failure = worker_.FirstFailure()) {
    if (!setup_.diagnostic) return worker_.KillAfter(failure->patience);
    if (!failure->connection->connected()) worker_.KillAfter(kTimeToLeave);
  } else if (absl::c_all_of(worker_.Trainers(), [](Connection* one) {
               return one->session().leaving && !one->connected();
             })) {
    worker_.KillAfter(kLinger);  // The launcher takes this for a failure, and may start them again.
  }
}

bool Attempt::StandbyCanTakeOverNow() const {
  // Only a dead context is sure to write nothing more into the slots.
  const std::optional<pb::Fault>& fault = worker_.session().fault;
  return fault && fault->kind() == pb::CONTEXT_FAULT && parts_.workers.standby() != nullptr &&
         parts_.workers.PredecessorsGone();
}

}  // namespace relight
