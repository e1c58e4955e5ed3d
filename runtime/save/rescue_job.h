// What a helper process does for the supervisor: copy the state out of a dead worker's memory.
#pragma once

#include <vector>

#include "base/unique_fd.h"
#include "proto/control.pb.h"

namespace relight {

// Takes the job's descriptors, and leaves those of the result's slot in their place.
pb::RescueResult RunRescueJob(const pb::RescueJob& job, std::vector<UniqueFd>& descriptors);

}  // namespace relight
