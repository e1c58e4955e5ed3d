#include "tests/trainer/cuda/kernels.h"

namespace relight::test {
namespace {

__global__ void Upload(Batch batch, Batch* destination) { *destination = batch; }

__global__ void Update(Region region, const Batch* batch) {
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < region.count) region.Update(index, batch->seed);
}

__global__ void FillValues(float* values, int64_t count, float value) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] = value;
}

__device__ uint64_t Nanoseconds() {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void Delay(uint64_t nanoseconds) {
  const uint64_t began = Nanoseconds();
  while (Nanoseconds() - began < nanoseconds) {
  }
}

constexpr int kScatterLine = __LINE__ + 3;
__global__ void ScatterRow(float* table, const Batch* batch) {
  const int64_t row = batch->row;
  table[row] = 1;
}

}  // namespace

cudaError_t QueueUpload(cudaStream_t stream, Batch batch, Batch* destination) {
  Upload<<<1, 1, 0, stream>>>(batch, destination);
  return cudaGetLastError();
}

cudaError_t QueueUpdate(cudaStream_t stream, Region region, const Batch* batch) {
  Update<<<region.count / 256 + 1, 256, 0, stream>>>(region, batch);
  return cudaGetLastError();
}

cudaError_t QueueDelay(cudaStream_t stream, int64_t microseconds, int threads) {
  Delay<<<1, threads, 0, stream>>>(microseconds * 1000);
  return cudaGetLastError();
}

cudaError_t QueueScatter(cudaStream_t stream, float* table, const Batch* batch) {
  ScatterRow<<<1, 1, 0, stream>>>(table, batch);
  return cudaGetLastError();
}

int ScatterLine() { return kScatterLine; }
FillKernel Fill() { return FillValues; }

}  // namespace relight::test
