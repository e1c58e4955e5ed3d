#include "runtime/tiers/budget.h"

#include <algorithm>
#include <utility>

namespace relight {
namespace {

constexpr double kTimedShare = 0.93;  // The rest is for marks, and the calls of each step.
// One stall, as of a suspended process, must not leave the run unprotected for days.
constexpr double kLongestDebtSeconds = 300;
constexpr size_t kQuietSteps = 64;

}  // namespace

Budget::Budget(double share, double credit) : rate_(share * kTimedShare), credit_(credit) {
  Spend(0);
}

void Budget::Spend(double seconds) {
  spent_ += seconds;
  credit_ = std::max(credit_ - seconds, -rate_ * kLongestDebtSeconds);
}

void Budget::AtBoundary(int64_t now_ns, const Background& background) {
  if (const std::optional<int64_t> last_ns = std::exchange(last_ns_, now_ns)) {
    const double seconds = (now_ns - *last_ns) * 1e-9;
    trained_ += seconds;
    credit_ += rate_ * seconds;
    SpendSlowdown(seconds - (spent_ - spent_by_last_boundary_), background);
  }
  spent_by_last_boundary_ = spent_;
}

void Budget::SpendSlowdown(double step_seconds, const Background& background) {
  const double most = background.most_seconds - most_seconds_before_;
  if (!background.busy && most == 0) {
    excess_ = 0;
    quiet_seconds_ += quiet_steps_.emplace_back(step_seconds);
    if (quiet_steps_.size() <= kQuietSteps) return;
    quiet_seconds_ -= quiet_steps_.front();
    return quiet_steps_.pop_front();
  }
  const double in_step =
      background.most_seconds - std::exchange(last_most_seconds_, background.most_seconds);
  if (!quiet_steps_.empty()) {
    const double usual = quiet_seconds_ / quiet_steps_.size();
    // A step that is longer than the background thread could make it has had a validation.
    if (step_seconds <= 2 * usual + in_step) excess_ += step_seconds - usual;
  }
  // Quick steps count as well as slow ones, so that chance adds nothing up.
  const double total = std::max(slowdown_before_ + std::clamp(excess_, -most, most), 0.0);
  Spend(total - std::exchange(slowdown_, total));
  if (background.busy) return;
  most_seconds_before_ = background.most_seconds;
  slowdown_before_ = slowdown_;
  excess_ = 0;
}

}  // namespace relight
