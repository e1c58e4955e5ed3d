#include "recovery/workers/hang_watch.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/message.h"

namespace relight {
namespace {

constexpr absl::Duration kSilenceAfterStickyError = absl::Seconds(20);
constexpr absl::Duration kLongestLookInterval = absl::Seconds(5);
constexpr absl::Duration kLongestDelay = absl::Seconds(2);  // Of a look on a busy machine.
constexpr absl::Duration kLongestCredibleGap = absl::Hours(24);
// Below these, a tree is only polling.
constexpr double kBusyCpuShare = 0.05;
constexpr uint64_t kBusyIoBytes = 256 << 10;

std::optional<absl::Duration> UsersTimeout(const pb::Options& options) {
  if (!options.has_hang_timeout()) return std::nullopt;
  return absl::Seconds(options.hang_timeout());
}

Pace PaceOf(const Worker& worker) {
  const SharedProgress& progress = worker.progress();
  Pace pace;
  bool in_step = true;
  pace.suspended = progress.hang_timeout_suspensions > 0;
  for (const Connection* rank : worker.Trainers()) {  // One may be waiting for another.
    pace.suspended |= rank->progress().hang_timeout_suspensions > 0;
    in_step &= rank->progress().phase == SharedProgress::kInStep;
  }
  if (const std::optional<int64_t> done = worker.StepsDone()) {
    pace.place = in_step ? Pace::kInStep : Pace::kElsewhere;
    pace.steps_done = *done - worker.session().restored->id().step();
  }
  return pace;
}

}  // namespace

void HangWatch::Restart() {
  wake_ = {};
  looked_ns_ = MonotonicNanos();
  NoteMovement();
}

void HangWatch::NotePause() {
  paused_ns_ = MonotonicNanos();
  Restart();
}

void HangWatch::NoteMovement() {
  still_ = quiet_ = absl::ZeroDuration();
  usage_.reset();
}

std::optional<std::string> HangWatch::Check(const Worker& worker, bool uses_library,
                                            const pb::Options& options) {
  std::optional<absl::Duration> timeout = UsersTimeout(options);
  if (timeout == absl::ZeroDuration()) return std::nullopt;
  if (!uses_library && worker.output().SawStickyError()) {
    timeout = std::min(timeout.value_or(absl::InfiniteDuration()), kSilenceAfterStickyError);
  }
  if (!uses_library && !timeout) return std::nullopt;
  const absl::Duration interval = std::clamp(timeout.value_or(absl::InfiniteDuration()) / 4,
                                             absl::Milliseconds(10), kLongestLookInterval);
  if (wake_.active() && interval == interval_) return std::nullopt;
  interval_ = interval;
  wake_ = loop_.After(interval, [] {});

  // A look that comes late shows that this process did not run, and the worker hardly did. Under a
  // frozen cgroup or a paused machine, nothing else shows it.
  const absl::Duration elapsed = Since(std::exchange(looked_ns_, MonotonicNanos()));
  if (elapsed > interval + kLongestDelay) paused_ns_ = looked_ns_;
  still_ += std::min(elapsed, interval);
  quiet_ += std::min(elapsed, interval);

  std::optional<std::string> hang =
      uses_library ? CheckLibrary(worker, options) : CheckScript(worker, *timeout);
  if (still_ < interval || !worker.IsPaused()) return hang;
  if (!std::exchange(pause_told_, true)) {
    console_.Say("the worker is stopped or in a debugger; that time does not count as a hang");
  }
  paused_ns_ = MonotonicNanos();
  NoteMovement();
  return std::nullopt;
}

std::optional<std::string> HangWatch::CheckScript(const Worker& worker, absl::Duration limit) {
  still_ = std::min(still_, Since(worker.relay().last_output_ns()));
  if (still_ < limit) return std::nullopt;
  return absl::StrCat("no output for ", TimeWords(still_));
}

std::optional<std::string> HangWatch::CheckLibrary(const Worker& worker,
                                                   const pb::Options& options) {
  SharedProgress& progress = worker.progress();
  // A step in which the job was paused says nothing of its pace.
  const absl::Duration gap = absl::Nanoseconds(progress.longest_gap_ns.exchange(0));
  const bool is_past_pause = paused_ns_ == 0 || std::get<0>(progress_seen_) > paused_ns_;
  if (is_past_pause && gap < kLongestCredibleGap) longest_gap_ = std::max(longest_gap_, gap);
  Pace pace = PaceOf(worker);
  pace.longest_gap = longest_gap_;
  if (pace.steps_done > 0) patience_.NoteStepsDone(worker.StepsDone().value_or(0));

  const auto now = std::make_tuple(progress.last_boundary_ns.load(), progress.steps_done.load(),
                                   progress.phase.load(), pace.suspended);
  const int64_t present = MonotonicNanos();
  const bool is_held_up = worker.relay().last_output_ns() >= present;  // By a blocked reader.
  if (std::exchange(progress_seen_, now) != now || is_held_up) {
    NoteMovement();
    return std::nullopt;
  }
  const std::optional<absl::Duration> timeout = UsersTimeout(options);
  HangLimits limits = LimitsFor(pace, timeout);
  if (!timeout) limits = {limits.quiet * patience_.factor(), limits.busy * patience_.factor()};
  // Nobody should wait long for an injected hang, though the host spins on its hung GPU.
  if (absl::StrContains(options.inject(), "hang@")) limits.busy = limits.quiet;
  if (limits.quiet < limits.busy) NoteActivity(worker);
  if (still_ < limits.busy && quiet_ < limits.quiet) return std::nullopt;
  return absl::StrCat(
      pace.place == Pace::kInStep ? "no step finished for " : "no sign of life for ",
      TimeWords(still_));
}

void HangWatch::NoteActivity(const Worker& worker) {
  const TreeUsage usage = worker.Usage();
  if (usage_ && (usage.cpu - usage_->cpu > Since(usage_ns_) * kBusyCpuShare ||
                 usage.io_bytes > usage_->io_bytes + kBusyIoBytes)) {
    quiet_ = absl::ZeroDuration();
  }
  quiet_ = std::min(quiet_, Since(worker.relay().last_output_ns()));
  usage_ = usage;
  usage_ns_ = MonotonicNanos();
}

}  // namespace relight
