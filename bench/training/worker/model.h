#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "bench/training/job.h"
#include "bench/training/worker/kernels.h"

namespace relight::bench {

// GPU memory that lasts as long as the process.
float* Allocate(int64_t floats);

// A deep perceptron that learns to reproduce random inputs, in TF32 with Adam.
class Model {
 public:
  Model(Stream& stream, const ModelSize& size);

  void Track(Run& run) const;

  // A step, in order. `run` may be null.
  void LoadBatch(int64_t step);
  void Forward(int layers = ModelSize::kLayers);
  void BackwardAndUpdate(int64_t step, Run* run, int layers = ModelSize::kLayers);

  // `hook` is called after each layer of both passes, with the share of the step that is queued.
  void AfterEachLayer(std::function<void(double)> hook) { after_layer_ = std::move(hook); }

  // All tensors of the state lie in one allocation, with gaps between them.
  const float* state() const { return state_; }
  uint32_t Checksum();

 private:
  struct Layer {
    Parameter weight;
    Parameter bias;
  };

  void Update(const Layer& layer, int64_t step);
  void Multiply(cublasOperation_t left_op, const float* left, cublasOperation_t right_op,
                const float* right, int columns, int depth, float* product);
  float* activation(int layer) const { return activations_ + layer * batch_floats_; }

  Stream& stream_;
  const ModelSize size_;
  const int64_t batch_floats_;
  int64_t state_floats_ = 0;
  float* state_ = nullptr;
  float* activations_ = nullptr;  // The input, each layer's output, and two gradients.
  float* ones_ = nullptr;
  std::vector<Layer> layers_;
  std::function<void(double)> after_layer_ = [](double /*share*/) {};
};

}  // namespace relight::bench
