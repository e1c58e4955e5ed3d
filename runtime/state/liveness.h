// Tells whether tracked memory is still as a step boundary left it. A trainer may free it before it
// closes its run, and a small block that was freed stays readable but has a new beginning.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "base/monotonic.h"
#include "runtime/state/tracked_state.h"

namespace relight {

bool IsMapped(const Region& region);

// For the training thread.
class Liveness {
 public:
  // At each boundary. It rests whenever it has taken more than a thousandth of the time.
  absl::Status Note(TrackedState& tracked);

  // Whether all that is tracked was noted at the last boundary, and can still be read. The blobs
  // are then as they were gathered there, so none of the trainer's code has to run.
  bool Holds(TrackedState& tracked) const;

 private:
  const int64_t began_ns_ = MonotonicNanos();
  int64_t spent_ns_ = 0;
  uint64_t version_ = 0;  // 0 if the last boundary was not noted.
  std::string beginnings_;
};

}  // namespace relight
