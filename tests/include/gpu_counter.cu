// The same trainer through nvcc. It links neither cuBLAS, cuDNN, NCCL nor the driver.
// Usage: gpu_counter DIR
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdio>

#include "relight/cuda.hpp"

static_assert(relight::internal::DTypeOf<__half>() == RELIGHT_F16);
static_assert(relight::internal::DTypeOf<__nv_bfloat16>() == RELIGHT_BF16);

__global__ void Add(int64_t* sum, int64_t term) { *sum += term; }

int main(int argc, char** argv) {
  relight::Supervise(argc, argv);
  relight::Stream stream;
  int64_t* sum = nullptr;
  RELIGHT_CHECK(cudaMalloc(&sum, sizeof *sum));
  RELIGHT_CHECK(cudaMemsetAsync(sum, 0, sizeof *sum, stream));

  relight::Run run(argv[1], stream);
  run.Track("sum", sum, {1});
  std::vector<int> seen;
  run.Track("seen", seen);
  for (const int64_t step : run.Steps(100)) {
    const relight::Scope scope(stream, "add");
    stream.Launch(Add, {1, 1}, sum, step);
    seen.push_back(step);
  }

  int64_t result = 0;
  RELIGHT_CHECK(cudaMemcpy(&result, sum, sizeof result, cudaMemcpyDeviceToHost));
  std::printf("sum %ld of %zu terms\n", result, seen.size());
}
