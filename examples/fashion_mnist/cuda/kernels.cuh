// What lies between the products. No kernel uses atomics, whose order would vary from run to run.
#pragma once

#include "examples/fashion_mnist/model.h"

namespace fashion_mnist {

constexpr int kThreads = 256;  // In a block.

// All but BiasGradient have one thread for each of `count` items.
__device__ inline int Item() { return blockIdx.x * kThreads + threadIdx.x; }

__global__ void NormalizeImages(int count, const Batch* batch, float* images) {
  const int i = Item();
  if (i < count) images[i] = Normalize(batch->pixels[i]);
}

// Where the 2x2 window of a pooled value begins, in planes of `side` x `side`.
__device__ inline int WindowOf(int pooled, int side) {
  return pooled / (side / 2) * 2 * side + pooled % (side / 2) * 2;
}

// Where the first of its largest values is.
__device__ inline int Largest(const float* planes, int window, int side) {
  int best = window;
  if (planes[window + 1] > planes[best]) best = window + 1;
  if (planes[window + side] > planes[best]) best = window + side;
  if (planes[window + side + 1] > planes[best]) best = window + side + 1;
  return best;
}

// Unlike fmaxf, it lets a NaN through to where Relight's scan can see it.
__device__ inline float Relu(float x) { return x < 0 ? 0 : x; }

__global__ void BiasReluPool(int count, int channels, int side, const float* convolved,
                             const float* biases, float* pooled) {
  const int i = Item();
  if (i >= count) return;
  const int channel = i / (side * side / 4) % channels;
  pooled[i] = Relu(convolved[Largest(convolved, WindowOf(i, side), side)] + biases[channel]);
}

__global__ void ReluPoolBackward(int count, int side, const float* convolved, const float* pooled,
                                 const float* pooled_gradient, float* gradient) {
  const int i = Item();
  if (i >= count) return;
  const int window = WindowOf(i, side);
  gradient[window] = gradient[window + 1] = 0;
  gradient[window + side] = gradient[window + side + 1] = 0;
  if (pooled[i] > 0) gradient[Largest(convolved, window, side)] = pooled_gradient[i];
}

__global__ void BiasReluDropout(int count, int width, const float* biases, Dropout dropout,
                                float* units) {
  const int i = Item();
  if (i >= count) return;
  units[i] = dropout.Keeps(i) ? Relu(units[i] + biases[i % width]) * dropout.scale() : 0;
}

__global__ void ReluDropoutBackward(int count, const float* units, Dropout dropout,
                                    float* gradient) {
  const int i = Item();
  if (i < count) gradient[i] *= units[i] > 0 ? dropout.scale() : 0;
}

__global__ void AddBiases(int count, int width, const float* biases, float* values) {
  const int i = Item();
  if (i < count) values[i] += biases[i % width];
}

__global__ void LossBackward(int count, const float* logits, const Batch* batch, float* gradient) {
  const int i = Item();
  if (i < count) LossGradient(logits + i * kClasses, batch->labels[i], gradient + i * kClasses);
}

// Sums `gradient`, [image][channel][area], with one block for each channel.
__global__ void BiasGradient(int area, const float* gradient, float* bias_gradients) {
  __shared__ float sums[kThreads];
  float sum = 0;
  for (int i = threadIdx.x; i < kBatchSize * area; i += kThreads) {
    sum += gradient[(i / area * gridDim.x + blockIdx.x) * area + i % area];
  }
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int i = 1; i < kThreads; ++i) sum += sums[i];
  bias_gradients[blockIdx.x] = sum;
}

__global__ void AdamUpdate(int count, Adam adam, const float* gradients, float* parameters,
                           float* mean, float* square) {
  const int i = Item();
  if (i < count) adam.Update(gradients[i], parameters[i], mean[i], square[i]);
}

}  // namespace fashion_mnist
