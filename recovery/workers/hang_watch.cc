#include "recovery/workers/hang_watch.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/message.h"
#include "recovery/policy/hang.h"

namespace relight {
namespace {

constexpr absl::Duration kSilenceAfterStickyError = absl::Seconds(20);
constexpr absl::Duration kLongestLookInterval = absl::Seconds(5);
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
    pace.longest_gap = absl::Nanoseconds(progress.longest_gap_ns.load());
  }
  return pace;
}

}  // namespace

void HangWatch::Restart() {
  wake_ = {};
  moved_ns_ = MonotonicNanos();
  usage_.reset();
}

std::optional<std::string> HangWatch::CheckScript(const Worker& worker,
                                                  const pb::Options& options) {
  absl::Duration limit = UsersTimeout(options).value_or(absl::InfiniteDuration());
  if (limit == absl::ZeroDuration()) return std::nullopt;
  if (worker.output().SawStickyError()) limit = std::min(limit, kSilenceAfterStickyError);
  const absl::Duration silence = Since(std::max(moved_ns_, worker.relay().last_output_ns()));
  if (silence >= limit) return absl::StrCat("no output for ", TimeWords(silence));
  if (!wake_.active() || limit != wake_limit_) wake_ = loop_.After(limit - silence, [] {});
  wake_limit_ = limit;
  return std::nullopt;
}

std::optional<std::string> HangWatch::CheckLibrary(const Worker& worker,
                                                   const pb::Options& options) {
  const std::optional<absl::Duration> timeout = UsersTimeout(options);
  absl::Duration interval = kLongestLookInterval;
  if (timeout > absl::ZeroDuration()) {
    interval = std::clamp(*timeout / 4, absl::Milliseconds(10), interval);
  }
  if (wake_.active() && interval == wake_limit_) return std::nullopt;
  wake_limit_ = interval;
  wake_ = loop_.After(interval, [] {});

  Pace pace = PaceOf(worker);
  if (pace.longest_gap < kLongestCredibleGap)
    longest_gap_ = std::max(longest_gap_, pace.longest_gap);
  pace.longest_gap = longest_gap_;
  const SharedProgress& progress = worker.progress();
  const auto now = std::make_tuple(progress.last_boundary_ns.load(), progress.steps_done.load(),
                                   progress.phase.load(), pace.suspended);
  if (std::exchange(progress_seen_, now) != now) {
    moved_ns_ = MonotonicNanos();
    usage_.reset();
    return std::nullopt;
  }
  if (const int64_t present = MonotonicNanos(); worker.relay().last_output_ns() >= present) {
    moved_ns_ = present;  // A blocked reader is holding it up.
  }
  HangLimits limits = LimitsFor(pace, timeout);
  if (!timeout) limits = {limits.quiet * patience_, limits.busy * patience_};
  // Nobody should wait long for an injected hang, though the host spins on its hung GPU.
  if (absl::StrContains(options.inject(), "hang@")) limits.busy = limits.quiet;
  if (limits.quiet < limits.busy) NoteActivity(worker);
  if (Since(moved_ns_) < limits.busy && Since(std::max(moved_ns_, active_ns_)) < limits.quiet) {
    return std::nullopt;
  }
  return absl::StrCat(
      pace.place == Pace::kInStep ? "no step finished for " : "no sign of life for ",
      TimeWords(Since(moved_ns_)));
}

void HangWatch::NoteActivity(const Worker& worker) {
  const TreeUsage usage = worker.Usage();
  if (usage_ && (usage.cpu - usage_->cpu > Since(usage_ns_) * kBusyCpuShare ||
                 usage.io_bytes > usage_->io_bytes + kBusyIoBytes)) {
    active_ns_ = MonotonicNanos();
  }
  active_ns_ = std::max(active_ns_, worker.relay().last_output_ns());
  usage_ = usage;
  usage_ns_ = MonotonicNanos();
}

}  // namespace relight
