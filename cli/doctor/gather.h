// Gathers the doctor's facts. This process opens no CUDA library and none of the user's files:
// each probe is a child with a time limit.
#pragma once

#include "absl/time/time.h"
#include "cli/doctor/facts.pb.h"
#include "recovery/loop/event_loop.h"

namespace relight::doctor {

// Both need a live Signals. A probe that hangs or crashes becomes a fact like any other.
Facts GatherGpuFacts(EventLoop& loop, absl::Duration limit_per_probe);
Facts GatherFacts(EventLoop& loop, absl::Duration limit_per_probe, const Request& request);

}  // namespace relight::doctor
