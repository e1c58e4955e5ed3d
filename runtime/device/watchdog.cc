#include "runtime/device/watchdog.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <mutex>

#include "absl/time/clock.h"
#include "base/monotonic.h"
#include "base/thread.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/health.h"
#include "runtime/link/leave.h"
#include "runtime/link/native_stacks.h"

namespace relight {
namespace {

constexpr absl::Duration kInterval = absl::Milliseconds(10);
constexpr absl::Duration kRelaxedInterval = absl::Milliseconds(250);

pid_t watched_process = 0;
std::atomic<bool> exiting = false;
std::mutex polling;  // The driver must not be shut down under a poll.
struct sigaction earlier_abort_action;

void ProbeAtExit() {
  if (getpid() != watched_process) return;
  exiting = true;
  const std::lock_guard lock(polling);
  Probe("the trainer's own check, which called exit()");
}

// CUDA cannot be called here, so this only gives the watchdog time to report.
void DelayAbort(int number) {
  const timespec delay = absl::ToTimespec(5 * kInterval);
  if (getpid() == watched_process) {
    nanosleep(&delay, nullptr);
    BlockIfAwaitingRescue();
  }
  sigaction(number, &earlier_abort_action, nullptr);
  raise(number);
}

void WatchTheExits() {
  watched_process = getpid();
  // Registered after the CUDA runtime's own handler, so it runs before that one.
  std::atexit(ProbeAtExit);
  struct sigaction present{};
  sigaction(SIGABRT, nullptr, &present);
  if (!IsFatal(present)) return;
  earlier_abort_action = present;
  std::signal(SIGABRT, DelayAbort);
}

CUresult Poll(CUcontext context) {
  const std::lock_guard lock(polling);
  if (exiting) return CUDA_SUCCESS;
  const InContext in_context(context);
  // This thread's own stream, which is idle, and whose handle survives a reset of the device.
  return cu().cuStreamQuery(CU_STREAM_PER_THREAD);
}

}  // namespace

Watchdog::Watchdog(CUcontext context) {
  SetTrainingContext(context);
  if (watched_process != getpid()) WatchTheExits();
  thread_ = StartThread("relight-watch", [this, context] { Watch(context); });
}

Watchdog::~Watchdog() {
  stopping_.Notify();
  thread_.join();
  SetTrainingContext(nullptr);
}

void Watchdog::Watch(CUcontext context) {
  while (!stopping_.WaitForNotificationWithTimeout(relaxed_ ? kRelaxedInterval : kInterval)) {
    const CUresult answer = Poll(context);
    if (!ShowsDeadContext(answer)) continue;
    const int64_t seen_ns = MonotonicNanos();
    absl::SleepFor(kInterval);  // A check in the trainer can name its call.
    ReportDeadContext(answer, "Relight's watchdog", seen_ns);
  }
}

}  // namespace relight
