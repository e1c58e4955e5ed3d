// Each function queues one kernel, and gives the result of the launch.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "tests/trainer/cuda/arithmetic.h"

namespace relight::test {

// Kernels read it from GPU memory, so that one captured graph serves every step.
struct Batch {
  uint32_t seed;
  int64_t row;
};

cudaError_t QueueUpload(cudaStream_t stream, Batch batch, Batch* destination);
cudaError_t QueueUpdate(cudaStream_t stream, Region region, const Batch* batch);
cudaError_t QueueDelay(cudaStream_t stream, int64_t microseconds, int threads = 1);

// Writes table[batch->row], with no check of bounds, at line ScatterLine() of kernels.cu.
cudaError_t QueueScatter(cudaStream_t stream, float* table, const Batch* batch);
int ScatterLine();

// A kernel to launch by other means. It sets the first `count` values, with one thread for each.
using FillKernel = void (*)(float* values, int64_t count, float value);
FillKernel Fill();

}  // namespace relight::test
