// The layers' products with their weights, by cuDNN and cuBLAS. Biases are left to the caller.
// Images are [image][channel][y][x]; `parameters` and `gradients` are the arrays of all layers.
#pragma once

#include <memory>

#include "examples/fashion_mnist/cuda/buffer.h"
#include "examples/fashion_mnist/model.h"
#include "relight/cuda.hpp"

namespace fashion_mnist {

// A padded convolution over a batch of `side` x `side` images.
class Convolution {
 public:
  Convolution(relight::Stream& stream, const Layer& layer, int side);

  void Forward(const float* parameters, const float* input, float* output) const;
  void WeightGradient(const float* input, const float* output_gradient, float* gradients) const;
  void InputGradient(const float* parameters, const float* output_gradient,
                     float* input_gradient) const;

 private:
  size_t WorkspaceBytes() const;

  cudnnHandle_t cudnn_;
  Layer layer_;
  std::shared_ptr<cudnnTensorStruct> input_, output_;
  std::shared_ptr<cudnnFilterStruct> filter_;
  std::shared_ptr<cudnnConvolutionStruct> convolution_;
  size_t workspace_bytes_;
  Buffer<char> workspace_;
};

class Dense {
 public:
  Dense(relight::Stream& stream, const Layer& layer) : cublas_(stream.cublas()), layer_(layer) {}

  void Forward(const float* parameters, const float* input, float* output) const;
  void WeightGradient(const float* input, const float* output_gradient, float* gradients) const;
  void InputGradient(const float* parameters, const float* output_gradient,
                     float* input_gradient) const;

 private:
  cublasHandle_t cublas_;
  Layer layer_;
};

}  // namespace fashion_mnist
