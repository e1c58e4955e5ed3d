#include "bench/training/worker/model.h"

#include <cmath>

namespace relight::bench {
namespace {

constexpr int kLayers = ModelSize::kLayers;
constexpr float kOne = 1;
constexpr float kZero = 0;

// The gap keeps neighbours from being copied as one.
int64_t WithGap(int64_t floats) { return (floats / 128 + 2) * 128; }

}  // namespace

float* Allocate(int64_t floats) {
  void* memory = nullptr;
  RELIGHT_CHECK(cudaMalloc(&memory, floats * sizeof(float)));
  return static_cast<float*>(memory);
}

Model::Model(Stream& stream, const ModelSize& size)
    : stream_(stream), size_(size), batch_floats_(int64_t{size.width} * size.batch) {
  RELIGHT_CHECK(cublasSetMathMode(stream_.cublas(), CUBLAS_TF32_TENSOR_OP_MATH));
  const int64_t weights = int64_t{size.width} * size.width;
  const int64_t layer_floats = WithGap(weights) + WithGap(size.width);
  state_floats_ = 3 * kLayers * layer_floats;
  state_ = Allocate(state_floats_);
  activations_ = Allocate((kLayers + 3) * batch_floats_);
  ones_ = Allocate(size.batch);
  float* const gradients = Allocate((size.update_early ? 1 : kLayers) * layer_floats);
  RELIGHT_CHECK(cudaMemsetAsync(state_, 0, state_floats_ * sizeof(float), stream_));
  FillRandom(stream_, ones_, size.batch, 0, 0, 1);

  float* next = state_;
  const auto take = [&](int64_t count) { return std::exchange(next, next + WithGap(count)); };
  const auto parameter = [&](int64_t count, float* gradient) {
    return Parameter{take(count), take(count), take(count), gradient, count};
  };
  for (int i = 0; i < kLayers; ++i) {
    float* const gradient = gradients + (size.update_early ? 0 : i * layer_floats);
    layers_.push_back(
        {parameter(weights, gradient), parameter(size.width, gradient + WithGap(weights))});
    FillRandom(stream_, layers_[i].weight.values, weights, ~i, std::sqrt(3.0F / size.width));
  }
}

void Model::Track(Run& run) const {
  const auto track = [&](const std::string& name, const Parameter& parameter) {
    run.Track(name, parameter.values, {parameter.count});
    run.Track(name + ".mean", parameter.mean, {parameter.count});
    run.Track(name + ".variance", parameter.variance, {parameter.count});
  };
  for (int i = 0; i < kLayers; ++i) {
    track(std::to_string(i) + ".weight", layers_[i].weight);
    track(std::to_string(i) + ".bias", layers_[i].bias);
  }
}

// Each matrix here is stored with `width` rows.
void Model::Multiply(cublasOperation_t left_op, const float* left, cublasOperation_t right_op,
                     const float* right, int columns, int depth, float* product) {
  const int rows = size_.width;
  RELIGHT_CHECK(cublasSgemm(stream_.cublas(), left_op, right_op, rows, columns, depth, &kOne, left,
                            rows, right, rows, &kZero, product, rows));
}

void Model::LoadBatch(int64_t step) { FillRandom(stream_, activation(0), batch_floats_, step, 1); }

void Model::Forward(int layers) {
  for (int i = 0; i < layers; ++i) {
    Multiply(CUBLAS_OP_T, layers_[i].weight.values, CUBLAS_OP_N, activation(i), size_.batch,
             size_.width, activation(i + 1));
    AddBiasAndTanh(stream_, activation(i + 1), layers_[i].bias.values, size_.width, size_.batch);
    after_layer_((i + 1) /
                 (3.0 * layers));  // A layer has one product here, and two on the way back.
  }
}

void Model::Update(const Layer& layer, int64_t step) {
  Adam(stream_, layer.weight, step);
  Adam(stream_, layer.bias, step);
}

void Model::BackwardAndUpdate(int64_t step, Run* run, int layers) {
  float* gradient = activation(kLayers + 1);
  float* below = activation(kLayers + 2);
  LossGradient(stream_, gradient, activation(layers), activation(0), batch_floats_);
  if (size_.update_early && run != nullptr) run->BeforeUpdate();
  for (int i = layers - 1; i >= 0; --i) {
    const Layer& layer = layers_[i];
    TanhGradient(stream_, gradient, activation(i + 1), batch_floats_);
    Multiply(CUBLAS_OP_N, activation(i), CUBLAS_OP_T, gradient, size_.width, size_.batch,
             layer.weight.gradient);
    RELIGHT_CHECK(cublasSgemv(stream_.cublas(), CUBLAS_OP_N, size_.width, size_.batch, &kOne,
                              gradient, size_.width, ones_, 1, &kZero, layer.bias.gradient, 1));
    Multiply(CUBLAS_OP_N, layer.weight.values, CUBLAS_OP_N, gradient, size_.batch, size_.width,
             below);
    std::swap(gradient, below);
    if (size_.update_early) Update(layer, step);
    after_layer_(1 - 2 * i / (3.0 * layers));
  }
  if (size_.update_early) return;
  if (run != nullptr) run->BeforeUpdate();
  for (int i = 0; i < layers; ++i) Update(layers_[i], step);
}

uint32_t Model::Checksum() {
  auto* const on_device = reinterpret_cast<uint32_t*>(activations_);
  uint32_t sum = 0;
  RELIGHT_CHECK(cudaMemsetAsync(on_device, 0, sizeof sum, stream_));
  AddChecksum(stream_, state_, state_floats_, on_device);
  RELIGHT_CHECK(cudaMemcpyAsync(&sum, on_device, sizeof sum, cudaMemcpyDeviceToHost, stream_));
  stream_.Synchronize();
  return sum;
}

}  // namespace relight::bench
