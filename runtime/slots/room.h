// How much memory Relight may take without taking it from the trainer.
#pragma once

#include <cstdint>
#include <string>

#include "base/host_memory.h"
#include "runtime/cuda/gpu.h"

namespace relight {

// What Relight leaves unused.
uint64_t GpuHeadroom(const Gpu& gpu);
// What is free, less that.
uint64_t GpuRoom(const Gpu& gpu);

// About what another process needs for its context.
uint64_t ContextBytes(const Gpu& gpu);

// All that is in use but `our_bytes`, which is what a second worker would take.
uint64_t UsedGpuBytes(const Gpu& gpu, uint64_t our_bytes);

// Why no standby can run beside this process; empty if one can. `gpu` may be null.
std::string StandbyObstacle(const Gpu* gpu, uint64_t our_gpu_bytes);

}  // namespace relight
