#pragma once

#include "absl/status/status.h"

namespace relight {

// Replaces this process with `relight run` over the same command. In a worker it only connects.
// Under a debugger it only says so: see ChooseInPlace.
absl::Status Supervise(int argc, char* const* argv);

}  // namespace relight
