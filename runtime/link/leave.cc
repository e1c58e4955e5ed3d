#include "runtime/link/leave.h"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "base/monotonic.h"
#include "proto/rescue.h"
#include "runtime/link/link.h"

namespace relight {
namespace {

void BlockUnlessFirstToExit() {
  static std::atomic<bool> ending = false;
  if (!ending.exchange(true)) return;
  while (true) pause();
}

std::atomic<int> rescue_release = -1;
std::atomic<bool> awaits_rescue = false;

void AwaitRescue() {
  constexpr int kMostMilliseconds = 60'000;
  pollfd release = {rescue_release, POLLIN, 0};
  if (release.fd < 0) return;
  awaits_rescue = true;
  while (poll(&release, 1, kMostMilliseconds) < 0 && errno == EINTR) continue;
}

int stop_code = 0;

void KeepStopCode(int exit_code, void* /*unused*/) {
  // A forked child has no link. The handlers that are left still run.
  if (stop_code != 0 && exit_code != stop_code && Link::Current() != nullptr) std::exit(stop_code);
}

[[noreturn]] void FlushAndExit(int exit_code) {
  // A thread that is stuck in the driver may hold a stream's lock, so the flush has a time limit.
  static volatile sig_atomic_t code;
  code = exit_code;
  std::signal(SIGALRM, [](int) { _exit(code); });
  sigset_t alarm_only;
  sigemptyset(&alarm_only);
  sigaddset(&alarm_only, SIGALRM);
  pthread_sigmask(SIG_UNBLOCK, &alarm_only, nullptr);
  alarm(2);
  std::fflush(nullptr);
  _exit(exit_code);
}

}  // namespace

pb::Fault MakeFault(pb::FailureKind kind, std::string error) {
  pb::Fault fault;
  fault.set_kind(kind);
  fault.set_step(-1);
  fault.set_error(std::move(error));
  return fault;
}

void ReportFault(pb::Fault fault) {
  if (fault.seen_monotonic_ns() == 0) fault.set_seen_monotonic_ns(MonotonicNanos());
  BlockUnlessFirstToExit();
  const int exit_code = fault.kind() == pb::CORRUPTION ? kExitGpuUnhealthy : kExitGaveUp;
  if (Link* link = Link::Get().value_or(nullptr)) {
    const SharedProgress& progress = link->progress();
    if (fault.step() < 0 && progress.phase != SharedProgress::kStartingUp)
      fault.set_step(progress.steps_done);
    pb::FromWorker note;
    *note.mutable_fault() = std::move(fault);
    link->Note(note);
    if (link->supervised() && AllowsRescue(note.fault().kind())) AwaitRescue();
  } else {
    Say(fault.error());
  }
  FlushAndExit(exit_code);
}

void AwaitRescueAfterFault(int release) { rescue_release = release; }

void BlockIfAwaitingRescue() {
  while (awaits_rescue) pause();
}

void Leave(pb::FromWorker::Leaving::Reason reason) {
  pb::FromWorker::Leaving leaving;
  leaving.set_reason(reason);
  Leave(leaving);
}

void Leave(const pb::FromWorker::Leaving& leaving) {
  BlockUnlessFirstToExit();
  pb::FromWorker note;
  *note.mutable_leaving() = leaving;
  Link::Current()->Note(note);
  FlushAndExit(kExitStopped);
}

absl::Status AnnounceStop(int signal) {
  pb::FromWorker note;
  note.mutable_leaving()->set_reason(pb::FromWorker::Leaving::STOPPED);
  note.mutable_leaving()->set_signal(signal);
  Link::Current()->Note(note);
  stop_code = signal == SIGINT ? kExitInterrupted : kExitStopped;
  on_exit(KeepStopCode, nullptr);
  return MakeError(signal == SIGINT ? ErrorKind::kInterrupted : ErrorKind::kStopped,
                   "the run was stopped");
}

void ForgetStop() { stop_code = 0; }

}  // namespace relight
