// How long a worker that uses the library may stand still. Pure.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/time/time.h"

namespace relight {

struct Pace {
  enum Place {
    kStartingUp,
    kInStep,
    kElsewhere,  // In validation, in a save or after the loop.
  };
  Place place = kStartingUp;
  int64_t steps_done = 0;  // By this attempt.
  absl::Duration longest_gap;
  bool suspended = false;
};

// Both count from the last step boundary, and may be infinite.
struct HangLimits {
  absl::Duration quiet;  // For a process tree that uses no CPU, does no I/O and prints nothing.
  absl::Duration busy;
};

// `timeout` is the user's, if there is one; zero turns detection off.
HangLimits LimitsFor(const Pace& pace, std::optional<absl::Duration> timeout);

// The factor on the learned limits. A hang that comes back may be a long pause instead, so the next
// attempt gets longer to get through it.
class Patience {
 public:
  void NoteFailure(bool hung, bool progressed, int64_t step);
  // For an attempt that has finished a step.
  void NoteStepsDone(int64_t steps);
  int factor() const { return factor_; }

 private:
  int factor_ = 1;
  int64_t hung_step_ = -1;
};

}  // namespace relight
