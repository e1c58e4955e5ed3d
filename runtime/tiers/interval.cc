#include "runtime/tiers/interval.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace relight {
namespace {

// The rest of the budget is for the lower tiers.
constexpr double kSnapshotShare = 0.7;
constexpr double kSkippedShare = 0.2;  // Of that.
constexpr size_t kSamples = 3;
constexpr int64_t kRestSteps = 1000;

}  // namespace

Interval::Interval(int64_t fixed_every, double budget, int64_t first_step)
    : fixed_(fixed_every > 0),
      budget_(budget * kSnapshotShare),
      every_(std::max<int64_t>(fixed_every, 1)),
      last_step_(first_step) {}

bool Interval::Due(int64_t step, int64_t now_ns) const {
  if (fixed_) return step / every_ > last_step_ / every_;
  if (now_ns < retry_ns_) return false;
  if (step - last_step_ >= every_) return true;
  // Steps have become slower, or this boundary follows a long validation.
  return last_ns_ && period_seconds_ > 0 && (now_ns - *last_ns_) * 1e-9 > 3 * period_seconds_;
}

void Interval::Taken(int64_t step, int64_t now_ns) {
  last_step_ = step;
  last_ns_ = now_ns;
}

void Interval::Rest(int64_t step) {
  last_step_ = step + kRestSteps;
  last_ns_.reset();
}

void Interval::Skipped(int64_t now_ns, double seconds) {
  constexpr double kLongestSeconds = 1;
  retry_ns_ = now_ns + 1e9 * std::min(seconds / (budget_ * kSkippedShare), kLongestSeconds);
}

bool Interval::IsOverdue(int64_t now_ns, double seconds) const {
  return !last_ns_ || (now_ns - *last_ns_) * 1e-9 * budget_ >= 2 * seconds;
}

void Interval::Measured(const Sample& sample) {
  if (fixed_) return;
  samples_.push_back(sample);
  if (samples_.size() > kSamples) samples_.pop_front();
  if (samples_.size() < 2) return;

  // One slow copy, as when the process was descheduled, must not stretch the interval.
  std::vector<double> costs;
  costs.reserve(samples_.size());
  for (const Sample& kept : samples_) costs.push_back(kept.seconds);
  std::sort(costs.begin(), costs.end());
  const double period = cost_.emplace(costs[(costs.size() - 1) / 2]) / budget_;

  const Sample& before = samples_[samples_.size() - 2];
  if (sample.step <= before.step || sample.began_ns <= before.began_ns) return;
  const double between = (sample.began_ns - before.began_ns) * 1e-9;
  const double step_seconds =
      std::max(between - before.seconds, between / 100) / (sample.step - before.step);
  every_ = std::clamp(std::ceil(period / step_seconds), 1.0, 1e15);
  period_seconds_ = every_ * step_seconds;
}

void Interval::Forget() {
  if (fixed_) return;
  samples_.clear();
  cost_.reset();
  every_ = 1;
}

}  // namespace relight
