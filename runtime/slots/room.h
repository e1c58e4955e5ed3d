// How much memory Relight may take without taking it from the trainer.
#pragma once

#include <cstdint>
#include <string>

#include "base/host_memory.h"
#include "runtime/cuda/gpu.h"

namespace relight {

// What is free, less headroom.
uint64_t GpuRoom(const Gpu& gpu);

// The GPU memory that a second worker would take, going by all that is in use but `our_bytes`.
uint64_t StandbyGpuBytes(const Gpu& gpu, uint64_t our_bytes);

// Why no standby can run beside this process; empty if one can. `gpu` may be null.
std::string StandbyObstacle(const Gpu* gpu, uint64_t our_gpu_bytes);

}  // namespace relight
