// When the trainer has announced its updates. No I/O and no clock of its own.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>

namespace relight {

// With gradient accumulation, only some steps have one. For the training thread.
class Updates {
 public:
  explicit Updates(int64_t first_step) : first_step_(first_step) {}

  // At the boundary after a step that had one.
  void Note(int64_t step, int64_t now_ns) {
    if (Precedes(step)) return;
    seen_.push_back({step, now_ns});
    if (seen_.size() > kKept) seen_.pop_front();
  }

  // Whether the step before this boundary had one.
  bool Precedes(int64_t step) const { return !seen_.empty() && seen_.back().step == step; }

  // Whether another is to be expected. A loss scaler leaves one out now and then.
  bool IsComing(int64_t step) const {
    if (seen_.empty()) return false;
    int64_t gap = seen_.size() < kKept ? seen_.front().step - first_step_ : 0;
    for (size_t i = 1; i < seen_.size(); ++i)
      gap = std::max(gap, seen_[i].step - seen_[i - 1].step);
    return step - seen_.back().step <= 2 * gap;
  }

  // From one to the next; 0 if that is not known yet.
  double seconds() const {
    return seen_.size() < 2 ? 0 : (seen_.back().ns - seen_.front().ns) * 1e-9 / (seen_.size() - 1);
  }

 private:
  struct Seen {
    int64_t step;
    int64_t ns;
  };
  static constexpr size_t kKept = 17;

  int64_t first_step_;
  std::deque<Seen> seen_;
};

}  // namespace relight
