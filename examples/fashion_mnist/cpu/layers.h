// The layers on the CPU. Images are [y][x][channel] here, so that inner loops run over channels.
#pragma once

#include <vector>

#include "examples/fashion_mnist/model.h"

namespace fashion_mnist {

// Maps rows of fan_in inputs, each [y][x][channel], to rows of outputs.
class Linear {
 public:
  explicit Linear(const Layer& layer);

  // Takes the layer's part of `parameters`, and zeroes its gradients.
  void Load(const float* parameters);
  void Forward(int rows, const float* input, float* output) const;
  // Adds to the gradients. `input_gradient` may be null.
  void Backward(int rows, const float* input, const float* output_gradient, float* input_gradient);
  void StoreGradients(float* gradients) const;

 private:
  Layer layer_;
  std::vector<int> place_;  // Of each input, among one output's weights in the parameter array.
  std::vector<float> by_input_, by_output_, biases_;
  std::vector<float> weight_gradients_, bias_gradients_;
};

// A padded 3x3 convolution, ReLU and 2x2 max pooling over a batch of `side` x `side` images.
class ConvolutionBlock {
 public:
  ConvolutionBlock(const Layer& layer, int side);

  void Forward(const float* parameters, const float* input);
  const float* output() const { return pooled_.data(); }
  // Writes the layer's part of `gradients`. `input_gradient` may be null.
  void Backward(const float* input, const float* output_gradient, float* input_gradient,
                float* gradients);

 private:
  // Calls visit(offset in the image, offset in the patches, length) for each row of each patch.
  template <typename Visit>
  void ForEachPatchRow(Visit visit) const;
  void GatherPatches(const float* image);

  Layer layer_;
  int side_;
  int input_size_, convolved_size_, pooled_size_;  // Of one image.
  Linear linear_;
  std::vector<float> convolved_, pooled_;
  // For one image at a time, which stays in the cache.
  std::vector<float> patches_, patch_gradients_, convolved_gradient_;
};

}  // namespace fashion_mnist
