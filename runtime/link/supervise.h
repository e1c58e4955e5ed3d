#pragma once

#include "absl/status/status.h"

namespace relight {

// Replaces this process with `relight run` over the same command. In a worker it only connects.
absl::Status Supervise(int argc, char* const* argv);

}  // namespace relight
