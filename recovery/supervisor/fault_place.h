// Says where a worker hung or crashed.
#pragma once

#include <string>

#include "proto/fault.pb.h"
#include "recovery/workers/worker.h"

namespace relight {

// For a worker that has ended. Fills in the fault's place, and writes the stacks beside the
// worker's log. Paths in the place are given from `working_dir` on. Runs the loop, so it is not for
// a callback.
void NamePlace(EventLoop& loop, Worker& worker, const std::string& working_dir, pb::Fault& fault);

}  // namespace relight
