// Which steps are audited. No I/O and no clock.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>

namespace relight {

// One step of each 100 / `percent`, at a place that varies, so that no period of the trainer's
// hides from it. The same in every process.
bool IsSampled(int64_t step, double percent);

// Watches each metric that has "loss" in its name.
class LossJumps {
 public:
  // `earlier` jumps have been audited. Each raises the bar, so that noisy losses cost little.
  explicit LossJumps(int earlier) : count_(earlier) {}

  // Describes the jump, if `value` is one.
  std::optional<std::string> Add(const std::string& name, double value);
  void NoteAudited() { ++count_; }
  int count() const { return count_; }

 private:
  struct Series {
    std::deque<double> changes;  // The latest, without their signs.
    std::optional<double> last;
    bool is_high = false;  // The latest value was a jump, and so is not in `last`.
  };

  std::map<std::string, Series> series_;
  int count_;
};

}  // namespace relight
