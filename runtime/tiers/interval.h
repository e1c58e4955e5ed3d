// How often to take a snapshot. No I/O and no clock of its own. For the training thread.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>

namespace relight {

class Interval {
 public:
  // With `fixed_every` 0, it keeps the time that snapshots take within `budget`, a share of 1.
  Interval(int64_t fixed_every, double budget, int64_t first_step);

  bool Due(int64_t step, int64_t now_ns) const;
  void Taken(int64_t step, int64_t now_ns);
  // There is no slot to take one in. It is worth asking again only much later.
  void Rest(int64_t step);
  // A busy tier has skipped one, after its host state was gathered in `seconds`.
  void Skipped(int64_t now_ns, double seconds);

  struct Sample {
    int64_t step;
    uint64_t began_ns;  // By one clock, which need not be that of now_ns.
    double seconds;     // What it cost training.
  };
  void Measured(const Sample& sample);
  // For another tier, whose cost is not known yet.
  void Forget();

  int64_t every() const { return every_; }
  // Of one snapshot, once it is known.
  const std::optional<double>& cost() const { return cost_; }
  // Whether twice the interval has passed, for a snapshot that costs `seconds`.
  bool IsOverdue(int64_t now_ns, double seconds) const;
  // Whether the interval is at most `seconds`.
  bool FitsIn(double seconds) const { return cost_.value_or(0) <= budget_ * seconds; }

 private:
  bool fixed_;
  double budget_;
  int64_t every_;
  double period_seconds_ = 0;
  std::optional<double> cost_;
  int64_t retry_ns_ = 0;
  int64_t last_step_;
  std::optional<int64_t> last_ns_;
  std::deque<Sample> samples_;
};

}  // namespace relight
