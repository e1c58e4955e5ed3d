// A trainer as a user builds it with nvcc. It runs on the CPU where there is no GPU, and
// instantiates every template of cuda.hpp, so that their warnings show.
#include <cuda_runtime.h>

#include <cstdio>

#include "relight/cuda.hpp"

__host__ __device__ void Update(float* weight, int64_t step) { *weight += 1.0f / (step + 1); }
__global__ void UpdateOnGpu(float* weight, int64_t step) { Update(weight, step); }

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
  const bool on_gpu = cudaGetDeviceCount(&gpus) == cudaSuccess && gpus > 0;
  const relight::Stream stream = on_gpu ? relight::Stream() : relight::Stream::Borrow(nullptr);
  float on_host = 0;
  float* weight = &on_host;
  if (on_gpu) {
    RELIGHT_CHECK(cudaMalloc(&weight, sizeof *weight));
    RELIGHT_CHECK(cudaMemsetAsync(weight, 0, sizeof *weight, stream));
  }

  relight::Run run("runs/train", stream);
  run.Track("weight", weight, {1});
  for (int64_t step : run.Steps(100)) {
    if (on_gpu) {
      const relight::Scope scope(stream, "update");
      stream.Launch(UpdateOnGpu, {1, 1}, weight, step);
    } else {
      Update(weight, step);
    }
  }
  std::puts(run.Digest().c_str());
}
