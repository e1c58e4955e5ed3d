// How several ranks settle on one state: the leader proposes its own, in its order.
#pragma once

#include "runtime/ranks/group.h"
#include "runtime/restore/state_search.h"

namespace relight {

// On OK, either every rank's `search` has chosen a verified copy of the same state, saved by the
// same job, or none has chosen any. `open` gives a candidate's job id, and `verify` follows it.
absl::Status AgreeOnState(const Group& group, StateSearch& search,
                          absl::FunctionRef<absl::StatusOr<uint64_t>(const RestoreCandidate&)> open,
                          absl::FunctionRef<absl::Status(const RestoreCandidate&)> verify);

}  // namespace relight
