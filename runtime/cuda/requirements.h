// What a Run needs of a GPU and its driver, for the doctor to try.
#pragma once

#include "absl/status/status.h"

namespace relight {

// Does in the current context what a Run does as it starts: it opens the driver, loads the kernels
// and has the GPU write a mark into host memory. The page of that mark stays pinned.
absl::Status TryRequirements();

}  // namespace relight
