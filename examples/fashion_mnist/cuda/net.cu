#include "examples/fashion_mnist/cuda/buffer.h"
#include "examples/fashion_mnist/cuda/kernels.cuh"
#include "examples/fashion_mnist/cuda/plugin.h"
#include "examples/fashion_mnist/cuda/products.h"
#include "relight/cuda.hpp"

namespace fashion_mnist {
namespace {

constexpr int kImageValues = kBatchSize * kPixels;
constexpr int kUnits = kBatchSize * kHidden.outputs;
constexpr int kLogits = kBatchSize * kClasses;

int BlocksFor(int count) { return (count + kThreads - 1) / kThreads; }

// A convolution, ReLU and 2x2 max pooling.
class ConvolutionBlock {
 public:
  ConvolutionBlock(relight::Stream& stream, const Layer& layer, int side)
      : stream_(stream),
        layer_(layer),
        side_(side),
        count_(kBatchSize * layer.outputs * side * side / 4),
        convolution_(stream, layer, side) {}

  float* output() const { return pooled_; }
  float* output_gradient() const { return pooled_gradient_; }

  void Forward(const float* parameters, const float* input) {
    const relight::Scope scope(stream_, layer_.name);
    convolution_.Forward(parameters, input, convolved_);
    stream_.Launch(BiasReluPool, {BlocksFor(count_), kThreads}, count_, layer_.outputs, side_,
                   convolved_, parameters + layer_.biases(), pooled_);
  }

  // `input_gradient` may be null.
  void Backward(const float* parameters, const float* input, float* input_gradient,
                float* gradients) {
    const relight::Scope scope(stream_, layer_.name);
    stream_.Launch(ReluPoolBackward, {BlocksFor(count_), kThreads}, count_, side_, convolved_,
                   pooled_, pooled_gradient_, convolved_gradient_);
    stream_.Launch(BiasGradient, {layer_.outputs, kThreads}, side_ * side_, convolved_gradient_,
                   gradients + layer_.biases());
    convolution_.WeightGradient(input, convolved_gradient_, gradients);
    if (input_gradient == nullptr) return;
    convolution_.InputGradient(parameters, convolved_gradient_, input_gradient);
  }

 private:
  relight::Stream& stream_;
  Layer layer_;
  int side_;
  int count_;  // Of pooled values.
  Convolution convolution_;
  Buffer<float> convolved_{4 * count_}, convolved_gradient_{4 * count_};
  Buffer<float> pooled_{count_}, pooled_gradient_{count_};
};

class CudaNet : public Net {
 public:
  CudaNet() {
    const std::vector<float> initial = InitialParameters();
    const size_t bytes = initial.size() * sizeof(float);
    RELIGHT_CHECK(
        cudaMemcpyAsync(parameters_, initial.data(), bytes, cudaMemcpyHostToDevice, stream_));
    RELIGHT_CHECK(cudaMemsetAsync(adam_mean_, 0, bytes, stream_));
    RELIGHT_CHECK(cudaMemsetAsync(adam_square_, 0, bytes, stream_));
    stream_.Synchronize();
  }

  std::string device_name() const override {
    int device = 0;
    cudaDeviceProp properties;
    RELIGHT_CHECK(cudaGetDevice(&device));
    RELIGHT_CHECK(cudaGetDeviceProperties(&properties, device));
    return std::string("the GPU (") + properties.name + ")";
  }
  CUstream_st* stream() const override { return stream_; }
  Arrays arrays() override { return {parameters_, gradients_, adam_mean_, adam_square_}; }

  void Forward(const Batch& batch, Dropout dropout) override {
    const relight::Scope scope(stream_, "forward");
    dropout_ = dropout;
    // From pageable memory, this returns only once it has no more need of `batch`.
    RELIGHT_CHECK(cudaMemcpyAsync(batch_, &batch, sizeof batch, cudaMemcpyHostToDevice, stream_));
    stream_.Launch(NormalizeImages, {BlocksFor(kImageValues), kThreads}, kImageValues, batch_,
                   images_);
    conv1_.Forward(parameters_, images_);
    conv2_.Forward(parameters_, conv1_.output());

    const relight::Scope dense(stream_, "dense");
    hidden_.Forward(parameters_, conv2_.output(), units_);
    stream_.Launch(BiasReluDropout, {BlocksFor(kUnits), kThreads}, kUnits, kHidden.outputs,
                   parameters_ + kHidden.biases(), dropout, units_);
    output_.Forward(parameters_, units_, logits_);
    stream_.Launch(AddBiases, {BlocksFor(kLogits), kThreads}, kLogits, kClasses,
                   parameters_ + kOutput.biases(), logits_);
  }

  void Backward() override {
    const relight::Scope scope(stream_, "backward");
    DenseBackward();
    conv2_.Backward(parameters_, conv1_.output(), conv1_.output_gradient(), gradients_);
    conv1_.Backward(parameters_, images_, nullptr, gradients_);
  }

  void Update(const Adam& adam) override {
    const relight::Scope scope(stream_, "update");
    stream_.Launch(AdamUpdate, {BlocksFor(kParameterCount), kThreads}, kParameterCount, adam,
                   gradients_, parameters_, adam_mean_, adam_square_);
  }

  Logits ReadLogits() override {
    Logits logits;
    RELIGHT_CHECK(
        cudaMemcpyAsync(logits.data(), logits_, sizeof logits, cudaMemcpyDeviceToHost, stream_));
    stream_.Synchronize();
    return logits;
  }

 private:
  void DenseBackward() {
    const relight::Scope scope(stream_, "dense");
    stream_.Launch(LossBackward, {BlocksFor(kBatchSize), kThreads}, kBatchSize, logits_, batch_,
                   logit_gradient_);
    stream_.Launch(BiasGradient, {kOutput.outputs, kThreads}, 1, logit_gradient_,
                   gradients_ + kOutput.biases());
    output_.WeightGradient(units_, logit_gradient_, gradients_);
    output_.InputGradient(parameters_, logit_gradient_, unit_gradient_);

    stream_.Launch(ReluDropoutBackward, {BlocksFor(kUnits), kThreads}, kUnits, units_, dropout_,
                   unit_gradient_);
    stream_.Launch(BiasGradient, {kHidden.outputs, kThreads}, 1, unit_gradient_,
                   gradients_ + kHidden.biases());
    hidden_.WeightGradient(conv2_.output(), unit_gradient_, gradients_);
    hidden_.InputGradient(parameters_, unit_gradient_, conv2_.output_gradient());
  }

  relight::Stream stream_;
  Buffer<float> parameters_{kParameterCount}, gradients_{kParameterCount};
  Buffer<float> adam_mean_{kParameterCount}, adam_square_{kParameterCount};

  ConvolutionBlock conv1_{stream_, kConv1, kSide}, conv2_{stream_, kConv2, kSide / 2};
  Dense hidden_{stream_, kHidden}, output_{stream_, kOutput};

  Dropout dropout_ = Dropout::Off();
  Buffer<Batch> batch_{1};
  Buffer<float> images_{kImageValues};
  Buffer<float> units_{kUnits}, unit_gradient_{kUnits};
  Buffer<float> logits_{kLogits}, logit_gradient_{kLogits};
};

}  // namespace
}  // namespace fashion_mnist

const char* FashionMnistWhyNoGpu() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

fashion_mnist::Net* FashionMnistNewCudaNet() { return new fashion_mnist::CudaNet; }
