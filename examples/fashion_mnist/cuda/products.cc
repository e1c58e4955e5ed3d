#include "examples/fashion_mnist/cuda/products.h"

#include <algorithm>

namespace fashion_mnist {
namespace {

// Pinned, and all deterministic. A search would time candidates and look at free memory, so the
// process that takes over after a fault could pick others and end with other bits.
constexpr auto kForward = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
constexpr auto kWeightGradient = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;
constexpr auto kInputGradient = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;

constexpr float kOne = 1, kZero = 0;

std::shared_ptr<cudnnTensorStruct> DescribeImages(int channels, int side) {
  cudnnTensorDescriptor_t images = nullptr;
  RELIGHT_CHECK(cudnnCreateTensorDescriptor(&images));
  RELIGHT_CHECK(cudnnSetTensor4dDescriptor(images, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, kBatchSize,
                                           channels, side, side));
  return {images, cudnnDestroyTensorDescriptor};
}

std::shared_ptr<cudnnFilterStruct> DescribeFilter(const Layer& layer) {
  cudnnFilterDescriptor_t filter = nullptr;
  RELIGHT_CHECK(cudnnCreateFilterDescriptor(&filter));
  RELIGHT_CHECK(cudnnSetFilter4dDescriptor(filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW,
                                           layer.outputs, layer.channels, layer.window,
                                           layer.window));
  return {filter, cudnnDestroyFilterDescriptor};
}

std::shared_ptr<cudnnConvolutionStruct> DescribeConvolution(int padding) {
  constexpr int kStride = 1, kDilation = 1;
  cudnnConvolutionDescriptor_t convolution = nullptr;
  RELIGHT_CHECK(cudnnCreateConvolutionDescriptor(&convolution));
  RELIGHT_CHECK(cudnnSetConvolution2dDescriptor(convolution, padding, padding, kStride, kStride,
                                                kDilation, kDilation, CUDNN_CROSS_CORRELATION,
                                                CUDNN_DATA_FLOAT));
  // No rounding to TF32, so that every GPU stays close to the CPU.
  RELIGHT_CHECK(cudnnSetConvolutionMathType(convolution, CUDNN_FMA_MATH));
  return {convolution, cudnnDestroyConvolutionDescriptor};
}

}  // namespace

Convolution::Convolution(relight::Stream& stream, const Layer& layer, int side)
    : cudnn_(stream.cudnn()),
      layer_(layer),
      input_(DescribeImages(layer.channels, side)),
      output_(DescribeImages(layer.outputs, side)),
      filter_(DescribeFilter(layer)),
      convolution_(DescribeConvolution(layer.window / 2)),
      workspace_bytes_(WorkspaceBytes()),
      workspace_(workspace_bytes_) {}

size_t Convolution::WorkspaceBytes() const {
  size_t forward = 0, weights = 0, input = 0;
  RELIGHT_CHECK(cudnnGetConvolutionForwardWorkspaceSize(
      cudnn_, input_.get(), filter_.get(), convolution_.get(), output_.get(), kForward, &forward));
  RELIGHT_CHECK(cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnn_, input_.get(), output_.get(),
                                                               convolution_.get(), filter_.get(),
                                                               kWeightGradient, &weights));
  RELIGHT_CHECK(cudnnGetConvolutionBackwardDataWorkspaceSize(cudnn_, filter_.get(), output_.get(),
                                                             convolution_.get(), input_.get(),
                                                             kInputGradient, &input));
  return std::max({forward, weights, input});
}

void Convolution::Forward(const float* parameters, const float* input, float* output) const {
  RELIGHT_CHECK(cudnnConvolutionForward(
      cudnn_, &kOne, input_.get(), input, filter_.get(), parameters + layer_.weights,
      convolution_.get(), kForward, workspace_, workspace_bytes_, &kZero, output_.get(), output));
}

void Convolution::WeightGradient(const float* input, const float* output_gradient,
                                 float* gradients) const {
  RELIGHT_CHECK(cudnnConvolutionBackwardFilter(cudnn_, &kOne, input_.get(), input, output_.get(),
                                               output_gradient, convolution_.get(), kWeightGradient,
                                               workspace_, workspace_bytes_, &kZero, filter_.get(),
                                               gradients + layer_.weights));
}

void Convolution::InputGradient(const float* parameters, const float* output_gradient,
                                float* input_gradient) const {
  RELIGHT_CHECK(cudnnConvolutionBackwardData(
      cudnn_, &kOne, filter_.get(), parameters + layer_.weights, output_.get(), output_gradient,
      convolution_.get(), kInputGradient, workspace_, workspace_bytes_, &kZero, input_.get(),
      input_gradient));
}

// cuBLAS is column-major. It sees the weights as inputs x outputs, and a batch as one image a
// column.

void Dense::Forward(const float* parameters, const float* input, float* output) const {
  const int inputs = layer_.fan_in(), outputs = layer_.outputs;
  RELIGHT_CHECK(cublasSgemm(cublas_, CUBLAS_OP_T, CUBLAS_OP_N, outputs, kBatchSize, inputs, &kOne,
                            parameters + layer_.weights, inputs, input, inputs, &kZero, output,
                            outputs));
}

void Dense::WeightGradient(const float* input, const float* output_gradient,
                           float* gradients) const {
  const int inputs = layer_.fan_in(), outputs = layer_.outputs;
  RELIGHT_CHECK(cublasSgemm(cublas_, CUBLAS_OP_N, CUBLAS_OP_T, inputs, outputs, kBatchSize, &kOne,
                            input, inputs, output_gradient, outputs, &kZero,
                            gradients + layer_.weights, inputs));
}

void Dense::InputGradient(const float* parameters, const float* output_gradient,
                          float* input_gradient) const {
  const int inputs = layer_.fan_in(), outputs = layer_.outputs;
  RELIGHT_CHECK(cublasSgemm(cublas_, CUBLAS_OP_N, CUBLAS_OP_N, inputs, kBatchSize, outputs, &kOne,
                            parameters + layer_.weights, inputs, output_gradient, outputs, &kZero,
                            input_gradient, inputs));
}

}  // namespace fashion_mnist
