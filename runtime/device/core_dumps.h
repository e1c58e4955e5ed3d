// With GPU core dumps on and the flag skip_abort, work queued behind a faulting kernel still runs.
// A commit mark would prove nothing, so the flag is taken out when the library loads.
#pragma once

#include "absl/status/status.h"

namespace relight {

// An error with kind kEnvironment if the flag is in force all the same.
absl::Status CheckCoreDumpFlags();

}  // namespace relight
