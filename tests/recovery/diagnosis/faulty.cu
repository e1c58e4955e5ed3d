// Usage: faulty write|assert|graph|none. Launches a faulty kernel between innocent ones, and prints
// the line at fault.
#undef NDEBUG
#include <cassert>
#include <cstdio>
#include <string>

__global__ void Innocent(float* values) { values[threadIdx.x] = 1; }

constexpr int kScatterLine = __LINE__ + 4;
template <typename T>
__global__ void Scatter(T* values, size_t stride) {
  const size_t at = threadIdx.x * stride;
  values[at] = 2;
}

constexpr int kAssertLine = __LINE__ + 1;
__global__ void Lookup(int index) { assert(index < 10); }

int main(int argc, char** argv) {
  const std::string fault = argc > 1 ? argv[1] : "none";
  std::printf("faulty.cu:%d\n", fault == "assert" ? kAssertLine : kScatterLine);
  std::fflush(stdout);
  float* values = nullptr;
  cudaStream_t stream = nullptr;
  if (cudaMalloc(&values, 1024) != cudaSuccess || cudaStreamCreate(&stream) != cudaSuccess)
    return 2;

  if (fault == "graph") cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  Innocent<<<1, 32, 0, stream>>>(values);
  if (fault == "assert") {
    Lookup<<<1, 1, 0, stream>>>(10);
  } else {
    Scatter<<<1, 2, 0, stream>>>(values, fault == "none" ? 1 : size_t{1} << 36);
  }
  Innocent<<<1, 32, 0, stream>>>(values);
  if (fault == "graph") {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&runnable, graph, 0);
    cudaGraphLaunch(runnable, stream);
  }
  return cudaStreamSynchronize(stream) == cudaSuccess ? 0 : 1;
}
