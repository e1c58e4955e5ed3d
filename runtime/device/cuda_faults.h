#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "runtime/cuda/driver.h"

namespace relight {

// Queues a kernel that has this kind of fault, in the current context.
absl::Status InjectCudaFault(std::string_view kind, CUstream stream);

}  // namespace relight
