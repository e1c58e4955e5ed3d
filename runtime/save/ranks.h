// A SaveJob for a job of several ranks.
#pragma once

#include <vector>

#include "runtime/save/offers.h"

namespace relight {

// Writes this machine's parts and, on the first machine, commits what is complete. Only a landing
// waits for the other machines.
absl::Status SaveRanks(const pb::SaveJob& job, std::vector<Offer> offers, pb::SaveResult& result);

}  // namespace relight
