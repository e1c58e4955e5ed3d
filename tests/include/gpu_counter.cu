// The same trainer through nvcc. It links neither cuBLAS, cuDNN, NCCL nor the driver, yet
// instantiates every template of cuda.hpp, so that their warnings show.
// Usage: gpu_counter [DIR]. Without DIR, it counts on the CPU if there is no GPU.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdio>

#include "relight/cuda.hpp"

static_assert(relight::internal::DTypeOf<__half>() == RELIGHT_F16);
static_assert(relight::internal::DTypeOf<__nv_bfloat16>() == RELIGHT_BF16);

__global__ void Add(int64_t* sum, int64_t term) { *sum += term; }

// Never called: its caller would have to link these libraries.
inline void CheckEachLibrary([[maybe_unused]] relight::Stream& stream) {
  RELIGHT_CHECK(CUDA_SUCCESS);
#ifdef RELIGHT_HAS_CUBLAS
  RELIGHT_CHECK(cublasSetStream(stream.cublas(), stream));
#endif
#ifdef RELIGHT_HAS_CUDNN
  RELIGHT_CHECK(cudnnSetStream(stream.cudnn(), stream));
#endif
#ifdef RELIGHT_HAS_NCCL
  RELIGHT_CHECK(ncclGroupStart());
#endif
}

int main(int argc, char** argv) {
  relight::Supervise(argc, argv);
  int gpus = 0;
  const bool on_gpu = argc > 1 || (cudaGetDeviceCount(&gpus) == cudaSuccess && gpus > 0);
  const relight::Stream stream = on_gpu ? relight::Stream() : relight::Stream::Borrow(nullptr);
  int64_t result = 0;
  int64_t* sum = &result;
  if (on_gpu) {
    RELIGHT_CHECK(cudaMalloc(&sum, sizeof *sum));
    RELIGHT_CHECK(cudaMemsetAsync(sum, 0, sizeof *sum, stream));
  }

  relight::Run run(argc > 1 ? argv[1] : "runs/train", stream);
  run.Track("sum", sum, {1});
  std::vector<int> seen;
  run.Track("seen", seen);
  for (const int64_t step : run.Steps(100)) {
    if (on_gpu) {
      const relight::Scope scope(stream, "add");
      stream.Launch(Add, {1, 1}, sum, step);
    } else {
      result += step;
    }
    seen.push_back(step);
  }
  if (on_gpu) RELIGHT_CHECK(cudaMemcpy(&result, sum, sizeof result, cudaMemcpyDeviceToHost));
  std::printf("sum %ld of %zu terms\n", result, seen.size());
}
