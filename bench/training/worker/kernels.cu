#include <cmath>

#include "bench/training/worker/kernels.h"

namespace relight::bench {
namespace {

constexpr int kThreads = 256;
constexpr float kLearningRate = 1e-6F;
constexpr float kBeta1 = 0.9F;
constexpr float kBeta2 = 0.999F;

template <typename Function>
__global__ void Each(int64_t count, Function function) {
  const int64_t stride = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < count; i += stride)
    function(i);
}

template <typename Function>
void ForEach(const Stream& stream, int64_t count, Function function) {
  Each<<<count / (4 * kThreads) + 1, kThreads, 0, stream.get()>>>(count, function);
  RELIGHT_CHECK(cudaGetLastError());
}

__device__ uint32_t Mix(uint32_t bits) {
  bits = (bits ^ (bits >> 16)) * 0x9e3779b1U;
  bits = (bits ^ (bits >> 13)) * 0x85ebca6bU;
  return bits ^ (bits >> 16);
}

__global__ void Checksum(const float* values, int64_t count, uint32_t* sum) {
  uint32_t mine = 0;
  const int64_t stride = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < count; i += stride) {
    mine += Mix(__float_as_uint(values[i]) + Mix(i));
  }
  atomicAdd(sum, mine);
}

__global__ void SpinFor(int64_t cycles) {
  const int64_t began = clock64();
  while (clock64() - began < cycles) {
  }
}

__global__ void Write(float* address) { *address = 1; }

}  // namespace

void FillRandom(const Stream& stream, float* values, int64_t count, uint32_t seed, float spread,
                float center) {
  ForEach(stream, count, [=] __device__(int64_t i) {
    values[i] = center + spread * (static_cast<float>(Mix(Mix(seed) + i)) * 0x1p-31F - 1);
  });
}

void AddBiasAndTanh(const Stream& stream, float* values, const float* bias, int rows, int columns) {
  ForEach(stream, int64_t{rows} * columns, [=] __device__(int64_t i) {
    values[i] = tanhf(values[i] + bias[static_cast<uint32_t>(i) % rows]);
  });
}

void LossGradient(const Stream& stream, float* gradient, const float* output, const float* input,
                  int64_t count) {
  ForEach(stream, count,
          [=] __device__(int64_t i) { gradient[i] = 1e-4F * (output[i] - 0.1F * input[i]); });
}

void TanhGradient(const Stream& stream, float* gradient, const float* output, int64_t count) {
  ForEach(stream, count, [=] __device__(int64_t i) { gradient[i] *= 1 - output[i] * output[i]; });
}

void Adam(const Stream& stream, const Parameter& parameter, int64_t step) {
  const float done = step + 1;
  const float rate =
      kLearningRate * std::sqrt(1 - std::pow(kBeta2, done)) / (1 - std::pow(kBeta1, done));
  const Parameter p = parameter;
  ForEach(stream, p.count, [=] __device__(int64_t i) {
    const float gradient = fminf(fmaxf(p.gradient[i], -1.0F), 1.0F);
    const float mean = kBeta1 * p.mean[i] + (1 - kBeta1) * gradient;
    const float variance = kBeta2 * p.variance[i] + (1 - kBeta2) * gradient * gradient;
    const float value = p.values[i] - rate * mean / (sqrtf(variance) + 1e-8F);
    p.mean[i] = mean;
    p.variance[i] = variance;
    p.values[i] = value;
  });
}

void AddChecksum(const Stream& stream, const float* values, int64_t count, uint32_t* sum) {
  stream.Launch(Checksum, {1024, kThreads}, values, count, sum);
}

void Spin(const Stream& stream, int64_t cycles) { stream.Launch(SpinFor, {1, 1}, cycles); }

void WriteToWildAddress(const Stream& stream) {
  stream.Launch(Write, {1, 1}, reinterpret_cast<float*>(16));
}

}  // namespace relight::bench
