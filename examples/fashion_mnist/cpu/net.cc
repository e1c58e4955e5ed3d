#include "examples/fashion_mnist/cpu/net.h"

#include <algorithm>

#include "examples/fashion_mnist/cpu/layers.h"

namespace fashion_mnist {
namespace {

template <int kSize>
using PerImage = std::array<float, kBatchSize * kSize>;

class CpuNet : public Net {
 public:
  std::string device_name() const override { return "the CPU"; }
  CUstream_st* stream() const override { return nullptr; }
  Arrays arrays() override {
    return {parameters_.data(), gradients_.data(), adam_mean_.data(), adam_square_.data()};
  }

  void Forward(const Batch& batch, Dropout dropout) override {
    dropout_ = dropout;
    std::copy_n(batch.labels, kBatchSize, labels_.begin());
    std::transform(batch.pixels, batch.pixels + images_.size(), images_.begin(), Normalize);
    conv1_.Forward(parameters_.data(), images_.data());
    conv2_.Forward(parameters_.data(), conv1_.output());
    hidden_.Load(parameters_.data());
    hidden_.Forward(kBatchSize, conv2_.output(), units_.data());
    for (size_t i = 0; i < units_.size(); ++i) {
      units_[i] = dropout.Keeps(i) ? std::max(units_[i], 0.0f) * dropout.scale() : 0;
    }
    output_.Load(parameters_.data());
    output_.Forward(kBatchSize, units_.data(), logits_.data());
  }

  void Backward() override {
    for (int i = 0; i < kBatchSize; ++i) {
      LossGradient(&logits_[i * kClasses], labels_[i], &logit_gradient_[i * kClasses]);
    }
    output_.Backward(kBatchSize, units_.data(), logit_gradient_.data(), unit_gradient_.data());
    output_.StoreGradients(gradients_.data());
    for (size_t i = 0; i < units_.size(); ++i) {
      unit_gradient_[i] *= units_[i] > 0 ? dropout_.scale() : 0;
    }
    hidden_.Backward(kBatchSize, conv2_.output(), unit_gradient_.data(), conv2_gradient_.data());
    hidden_.StoreGradients(gradients_.data());
    conv2_.Backward(conv1_.output(), conv2_gradient_.data(), conv1_gradient_.data(),
                    gradients_.data());
    conv1_.Backward(images_.data(), conv1_gradient_.data(), nullptr, gradients_.data());
  }

  void Update(const Adam& adam) override {
    for (int i = 0; i < kParameterCount; ++i) {
      adam.Update(gradients_[i], parameters_[i], adam_mean_[i], adam_square_[i]);
    }
  }

  Logits ReadLogits() override { return logits_; }

 private:
  std::vector<float> parameters_ = InitialParameters();
  std::array<float, kParameterCount> gradients_{}, adam_mean_{}, adam_square_{};

  ConvolutionBlock conv1_{kConv1, kSide}, conv2_{kConv2, kSide / 2};
  Linear hidden_{kHidden}, output_{kOutput};

  Dropout dropout_ = Dropout::Off();
  std::array<uint8_t, kBatchSize> labels_{};
  PerImage<kPixels> images_{};
  PerImage<kConv1.outputs * kPixels / 4> conv1_gradient_{};
  PerImage<kHidden.fan_in()> conv2_gradient_{};
  PerImage<kHidden.outputs> units_{}, unit_gradient_{};
  Logits logits_{}, logit_gradient_{};
};

}  // namespace

std::unique_ptr<Net> NewCpuNet() { return std::make_unique<CpuNet>(); }

}  // namespace fashion_mnist
