#pragma once

#include <vector>

#include "runtime/cuda/memory/pin.h"

namespace relight {

// Copies from memory that is not pinned to the GPU, in order with what the side stream does next.
// Several threads feed small pinned buffers, which is faster than pinning the memory would be.
absl::Status Upload(Gpu& gpu, const std::vector<ByteCopy>& copies);

}  // namespace relight
