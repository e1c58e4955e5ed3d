// A CUDA program that knows nothing of Relight.
#include <cstdio>

#include "tests/trainer/cuda/kernels.h"

int main() {
  const cudaError_t status = relight::test::QueueDelay(nullptr, 1);
  if (status == cudaSuccess) return 0;
  std::fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(status));
  return 1;
}
