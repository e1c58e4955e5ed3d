// The faults that RELIGHT_INJECT asks for.
#pragma once

#include <map>

#include "runtime/device/device.h"
#include "runtime/link/link.h"
#include "runtime/state/tracked_state.h"

namespace relight {

class Drills {
 public:
  explicit Drills(const pb::ToWorker::Plan& plan);

  bool any() const { return !by_step_.empty(); }
  // At the start of a step. May not return.
  absl::Status Fire(int64_t step, Link& link, Device& device, TrackedState& tracked);

 private:
  std::multimap<int64_t, pb::Injection> by_step_;
};

}  // namespace relight
