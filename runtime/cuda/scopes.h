// Named scopes: marks that the GPU writes in stream order, and that outlive a dead context.
#pragma once

#include <string>
#include <string_view>

#include "runtime/cuda/driver.h"

namespace relight {

// Thread-safe. Where no mark can be written, as without a GPU, they do nothing.
void EnterScope(CUstream stream, std::string_view name);
void LeaveScope(CUstream stream);

// Where the GPU was when it stopped: "forward/attention". Empty outside every scope.
std::string FaultedScope();

}  // namespace relight
