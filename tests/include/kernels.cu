#include "tests/include/kernels.h"

namespace relight::test {
namespace {

__global__ void FillValues(float* values, int64_t count, float value) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] = value;
}

}  // namespace

FillKernel Fill() { return FillValues; }

}  // namespace relight::test
