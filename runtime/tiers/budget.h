// What Relight has cost training, and how much more it may. No I/O and no clock of its own.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>

namespace relight {

// Credit grows with the time that has been trained, and all that holds training up is taken from
// it. Times are in seconds. For the training thread.
class Budget {
 public:
  // `share` is of 1. `credit` is what an earlier attempt has left.
  Budget(double share, double credit);

  // What the background thread does can only be seen in the steps beside it.
  struct Background {
    bool busy = false;
    double most_seconds = 0;  // So far, it cannot have held training up for longer.
  };
  void AtBoundary(int64_t now_ns, const Background& background);
  void Spend(double seconds);

  // Whether the steps beside its present work have been slower.
  bool background_is_felt() const { return slowdown_ - slowdown_before_ > kFeltSeconds; }
  double rate() const { return rate_; }
  double credit() const { return credit_; }
  double spent() const { return spent_; }
  double trained() const { return trained_; }

 private:
  static constexpr double kFeltSeconds = 0.02;

  void SpendSlowdown(double step_seconds, const Background& background);

  double rate_;
  double credit_;
  double spent_ = 0;
  double trained_ = 0;
  std::optional<int64_t> last_ns_;
  double spent_by_last_boundary_ = 0;

  std::deque<double> quiet_steps_;
  double quiet_seconds_ = 0;  // Their sum.
  double last_most_seconds_ = 0;
  // Since the background thread was last idle:
  double most_seconds_before_ = 0;
  double slowdown_before_ = 0;
  double excess_ = 0;
  double slowdown_ = 0;  // In all.
};

}  // namespace relight
