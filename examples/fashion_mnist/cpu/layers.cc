#include "examples/fashion_mnist/cpu/layers.h"

#include <algorithm>

#include "examples/fashion_mnist/cpu/multiply.h"

namespace fashion_mnist {
namespace {

// Calls visit(offset in the image, offset in the pooled image) for each 2x2 window.
template <typename Visit>
void ForEachWindow(int side, int channels, Visit visit) {
  for (int y = 0; y < side / 2; ++y) {
    for (int x = 0; x < side / 2; ++x) {
      visit((2 * y * side + 2 * x) * channels, (y * side / 2 + x) * channels);
    }
  }
}

void ReluAndPool(int side, int channels, const float* image, float* __restrict pooled) {
  const int down = side * channels;
  ForEachWindow(side, channels, [=](int from, int to) {
    for (int c = 0; c < channels; ++c) {
      const float* window = image + from + c;
      const float top = std::max(window[0], window[channels]);
      const float bottom = std::max(window[down], window[down + channels]);
      pooled[to + c] = std::max(std::max(top, bottom), 0.0f);
    }
  });
}

// A window's gradient goes to the first of its largest values.
void ReluAndPoolBackward(int side, int channels, const float* image, const float* pooled,
                         const float* pooled_gradient, float* gradient) {
  const int corners[] = {0, channels, side * channels, (side + 1) * channels};
  ForEachWindow(side, channels, [=](int from, int to) {
#pragma GCC ivdep
    for (int c = 0; c < channels; ++c) {
      const float largest = pooled[to + c], incoming = pooled_gradient[to + c];
      float unclaimed = largest > 0 ? incoming : 0;
      for (const int corner : corners) {
        const float share = image[from + corner + c] == largest ? unclaimed : 0;
        gradient[from + corner + c] = share;
        unclaimed -= share;
      }
    }
  });
}

}  // namespace

Linear::Linear(const Layer& layer)
    : layer_(layer), by_input_(layer.fan_in() * layer.outputs), by_output_(by_input_.size()) {
  const int area = layer.window * layer.window;
  for (int position = 0; position < area; ++position) {
    for (int c = 0; c < layer.channels; ++c) place_.push_back(c * area + position);
  }
}

void Linear::Load(const float* parameters) {
  const int inputs = layer_.fan_in(), outputs = layer_.outputs;
  for (int o = 0; o < outputs; ++o) {
    const float* weights = parameters + layer_.weights + o * inputs;
    for (int i = 0; i < inputs; ++i) by_output_[o * inputs + i] = weights[place_[i]];
  }
  for (int i = 0; i < inputs; ++i) {
    for (int o = 0; o < outputs; ++o) by_input_[i * outputs + o] = by_output_[o * inputs + i];
  }
  biases_.assign(parameters + layer_.biases(), parameters + layer_.end());
  weight_gradients_.assign(by_input_.size(), 0);
  bias_gradients_.assign(outputs, 0);
}

void Linear::Forward(int rows, const float* input, float* output) const {
  const int inputs = layer_.fan_in(), outputs = layer_.outputs;
  for (int row = 0; row < rows; ++row) std::copy_n(biases_.data(), outputs, output + row * outputs);
  MultiplyAdd(rows, outputs, inputs, {input, inputs, 1}, by_input_.data(), output);
}

void Linear::Backward(int rows, const float* input, const float* output_gradient,
                      float* input_gradient) {
  const int inputs = layer_.fan_in(), outputs = layer_.outputs;
  const float one = 1;
  MultiplyAdd(1, outputs, rows, {&one, 0, 0}, output_gradient, bias_gradients_.data());
  MultiplyAdd(inputs, outputs, rows, {input, 1, inputs}, output_gradient, weight_gradients_.data());
  if (input_gradient == nullptr) return;
  std::fill_n(input_gradient, rows * inputs, 0.0f);
  MultiplyAdd(rows, inputs, outputs, {output_gradient, outputs, 1}, by_output_.data(),
              input_gradient);
}

void Linear::StoreGradients(float* gradients) const {
  const int inputs = layer_.fan_in(), outputs = layer_.outputs;
  for (int i = 0; i < inputs; ++i) {
    float* column = gradients + layer_.weights + place_[i];
    for (int o = 0; o < outputs; ++o) column[o * inputs] = weight_gradients_[i * outputs + o];
  }
  std::copy_n(bias_gradients_.data(), outputs, gradients + layer_.biases());
}

ConvolutionBlock::ConvolutionBlock(const Layer& layer, int side)
    : layer_(layer),
      side_(side),
      input_size_(side * side * layer.channels),
      convolved_size_(side * side * layer.outputs),
      pooled_size_(convolved_size_ / 4),
      linear_(layer),
      convolved_(kBatchSize * convolved_size_),
      pooled_(kBatchSize * pooled_size_),
      patches_(side * side * layer.fan_in()),
      patch_gradients_(patches_.size()),
      convolved_gradient_(convolved_size_) {}

template <typename Visit>
void ConvolutionBlock::ForEachPatchRow(Visit visit) const {
  const int channels = layer_.channels;
  for (int y = 0; y < side_; ++y) {
    for (int x = 0; x < side_; ++x) {
      const int left = std::max(x - 1, 0), right = std::min(x + 1, side_ - 1);
      for (int row = std::max(y - 1, 0); row <= std::min(y + 1, side_ - 1); ++row) {
        const int in_patch = (row - y + 1) * 3 + (left - x + 1);
        visit((row * side_ + left) * channels, ((y * side_ + x) * 9 + in_patch) * channels,
              (right - left + 1) * channels);
      }
    }
  }
}

// What lies outside the image is never written, and so stays zero.
void ConvolutionBlock::GatherPatches(const float* image) {
  ForEachPatchRow([image, patches = patches_.data()](int in_image, int in_patches, int length) {
    for (int i = 0; i < length; ++i) patches[in_patches + i] = image[in_image + i];
  });
}

void ConvolutionBlock::Forward(const float* parameters, const float* input) {
  linear_.Load(parameters);
  for (int image = 0; image < kBatchSize; ++image) {
    float* convolved = &convolved_[image * convolved_size_];
    GatherPatches(input + image * input_size_);
    linear_.Forward(side_ * side_, patches_.data(), convolved);
    ReluAndPool(side_, layer_.outputs, convolved, &pooled_[image * pooled_size_]);
  }
}

void ConvolutionBlock::Backward(const float* input, const float* output_gradient,
                                float* input_gradient, float* gradients) {
  float* patch_gradients = input_gradient == nullptr ? nullptr : patch_gradients_.data();
  for (int image = 0; image < kBatchSize; ++image) {
    ReluAndPoolBackward(side_, layer_.outputs, &convolved_[image * convolved_size_],
                        &pooled_[image * pooled_size_], output_gradient + image * pooled_size_,
                        convolved_gradient_.data());
    GatherPatches(input + image * input_size_);
    linear_.Backward(side_ * side_, patches_.data(), convolved_gradient_.data(), patch_gradients);
    if (input_gradient == nullptr) continue;
    float* sums = input_gradient + image * input_size_;
    std::fill_n(sums, input_size_, 0.0f);
    ForEachPatchRow([=](int in_image, int in_patches, int length) {
      for (int i = 0; i < length; ++i) sums[in_image + i] += patch_gradients[in_patches + i];
    });
  }
  linear_.StoreGradients(gradients);
}

}  // namespace fashion_mnist
