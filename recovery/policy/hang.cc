#include "recovery/policy/hang.h"

#include <algorithm>

namespace relight {
namespace {

// The first steps compile kernels and fill caches, and teach nothing about the later ones.
constexpr int kStepsToLearnFrom = 3;
constexpr absl::Duration kNever = absl::InfiniteDuration();

}  // namespace

HangLimits LimitsFor(const Pace& pace, std::optional<absl::Duration> timeout) {
  if (pace.suspended || timeout == absl::ZeroDuration()) return {kNever, kNever};
  if (pace.place == Pace::kInStep && timeout) return {*timeout, *timeout};

  const absl::Duration learned = 10 * pace.longest_gap;
  if (pace.place == Pace::kInStep && pace.steps_done >= kStepsToLearnFrom) {
    // A host that spins on a hung GPU looks busy, so that cannot excuse it for ever. But so does
    // the first validation of a trainer that validates inside a step.
    return {std::max(absl::Seconds(30), learned), std::max(absl::Minutes(10), learned)};
  }
  const absl::Duration quiet =
      std::max({absl::Minutes(10), learned, timeout.value_or(absl::ZeroDuration())});
  return {quiet, pace.place == Pace::kInStep ? std::max(absl::Hours(3), learned) : kNever};
}

void Patience::NoteFailure(bool hung, bool progressed, int64_t step) {
  if (progressed) {
    factor_ = 1;
  } else if (hung) {
    factor_ *= 4;
    hung_step_ = step;
  }
}

void Patience::NoteStepsDone(int64_t steps) {
  if (steps > hung_step_) factor_ = 1;
}

}  // namespace relight
