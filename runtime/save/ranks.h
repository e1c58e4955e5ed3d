// A SaveJob for a job of several ranks.
#pragma once

#include <vector>

#include "runtime/save/job_slots.h"

namespace relight {

// Writes this machine's parts and, on the first machine, commits what is complete. Only a flush
// waits for the other machines.
absl::Status SaveRanks(const pb::SaveJob& job, std::vector<JobSlot> slots, pb::SaveResult& result);

}  // namespace relight
