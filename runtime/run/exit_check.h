// For a trainer that gives up in mid-step, as many do when their loss is NaN.
#pragma once

#include <cstdint>

#include "runtime/cuda/gpu.h"
#include "runtime/state/tracked_state.h"

namespace relight {

// Reports a fault of `step` if an entry that was finite is no longer. It passes over memory that is
// gone, and uses none of the trainer's streams. Only `may_call_trainer` lets it run hooks.
void ReportIfNonFinite(TrackedState& tracked, Gpu* gpu, int64_t step, bool may_call_trainer);

}  // namespace relight
