// What both back ends compute:
//
//   image 1x28x28 -> conv1, ReLU, pool -> 16x14x14 -> conv2, ReLU, pool -> 32x7x7
//                 -> hidden, ReLU, dropout -> 128 -> output -> 10 logits
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#ifdef __CUDACC__
#define HOST_AND_DEVICE __host__ __device__
#else
#define HOST_AND_DEVICE
#endif

namespace fashion_mnist {

constexpr int kSide = 28;
constexpr int kPixels = kSide * kSide;
constexpr int kClasses = 10;
constexpr int kBatchSize = 64;

struct Batch {
  uint8_t pixels[kBatchSize * kPixels];
  uint8_t labels[kBatchSize];
};

using Logits = std::array<float, kBatchSize * kClasses>;

// A layer's place in the one array of all parameters: weights [outputs][channels][window][window],
// then biases [outputs]. A dense layer's window covers its whole input.
struct Layer {
  const char* name;
  int outputs;
  int channels;
  int window;
  int weights;  // The offset of the first.

  constexpr int fan_in() const { return channels * window * window; }
  constexpr int biases() const { return weights + outputs * fan_in(); }
  constexpr int end() const { return biases() + outputs; }
};

constexpr Layer kConv1 = {"conv1", 16, 1, 3, 0};
constexpr Layer kConv2 = {"conv2", 32, kConv1.outputs, 3, kConv1.end()};
constexpr Layer kHidden = {"hidden", 128, kConv2.outputs, kSide / 4, kConv2.end()};
constexpr Layer kOutput = {"output", kClasses, kHidden.outputs, 1, kHidden.end()};
constexpr Layer kLayers[] = {kConv1, kConv2, kHidden, kOutput};
constexpr int kParameterCount = kOutput.end();

std::vector<float> InitialParameters();

// The cross-entropy, averaged over the batch.
double Loss(const Logits& logits, const Batch& batch);

// To zero mean and unit variance over the training set.
HOST_AND_DEVICE inline float Normalize(uint8_t pixel) { return (pixel - 72.9f) * (1 / 90.0f); }

// The gradient of Loss by one image's logits.
HOST_AND_DEVICE inline void LossGradient(const float* logits, int label, float* gradient) {
  float largest = logits[0];
  for (int i = 1; i < kClasses; ++i) largest = fmaxf(largest, logits[i]);
  float sum = 0;
  for (int i = 0; i < kClasses; ++i) sum += gradient[i] = expf(logits[i] - largest);
  for (int i = 0; i < kClasses; ++i) {
    gradient[i] = (gradient[i] / sum - (i == label ? 1.0f : 0.0f)) / kBatchSize;
  }
}

// The mask is a hash of the step and the unit, so dropout has no state to track.
class Dropout {
 public:
  static Dropout Off() { return {0, 0}; }
  static Dropout ForStep(int64_t step) { return {Mix(static_cast<uint32_t>(step)), 0.25f}; }

  HOST_AND_DEVICE bool Keeps(uint32_t unit) const { return Mix(seed_ + unit) * 0x1p-32f >= rate_; }
  // What a unit that is kept is multiplied by.
  HOST_AND_DEVICE float scale() const { return 1 / (1 - rate_); }

 private:
  Dropout(uint32_t seed, float rate) : seed_(seed), rate_(rate) {}

  HOST_AND_DEVICE static uint32_t Mix(uint32_t x) {  // MurmurHash3's finalizer.
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return x ^ (x >> 16);
  }

  uint32_t seed_;
  float rate_;
};

// One step of Adam.
class Adam {
 public:
  explicit Adam(int64_t step);

  HOST_AND_DEVICE void Update(float gradient, float& parameter, float& mean, float& square) const {
    mean = kMeanDecay * mean + (1 - kMeanDecay) * gradient;
    mean = fabsf(mean) < 1e-30f ? 0 : mean;  // A dead unit's would turn subnormal, which is slow.
    square = kSquareDecay * square + (1 - kSquareDecay) * gradient * gradient;
    parameter -= rate_ * mean / (sqrtf(square) + 1e-8f);
  }

 private:
  static constexpr float kMeanDecay = 0.9f;
  static constexpr float kSquareDecay = 0.999f;

  float rate_;  // With the correction of both averages' bias.
};

}  // namespace fashion_mnist
