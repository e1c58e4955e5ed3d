#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "runtime/cuda/gpu.h"

namespace relight {

// Bytes a second from the GPU to pinned memory, by a short copy of the first of `bytes` at `from`.
absl::StatusOr<double> MeasureLinkRate(Gpu& gpu, const char* from, uint64_t bytes);

}  // namespace relight
