#include "examples/fashion_mnist/model.h"

#include <algorithm>
#include <random>

namespace fashion_mnist {

std::vector<float> InitialParameters() {
  std::vector<float> parameters(kParameterCount);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): every run starts alike.
  for (const Layer& layer : kLayers) {
    const float bound = std::sqrt(3.0f / layer.fan_in());
    std::uniform_real_distribution<float> weight(-bound, bound);
    for (int i = layer.weights; i < layer.biases(); ++i) parameters[i] = weight(random);
  }
  return parameters;
}

double Loss(const Logits& logits, const Batch& batch) {
  double loss = 0;
  for (int image = 0; image < kBatchSize; ++image) {
    const float* row = &logits[image * kClasses];
    const double largest = *std::max_element(row, row + kClasses);
    double sum = 0;
    for (int i = 0; i < kClasses; ++i) sum += std::exp(row[i] - largest);
    loss += std::log(sum) + largest - row[batch.labels[image]];
  }
  return loss / kBatchSize;
}

Adam::Adam(int64_t step) {
  const double count = step + 1;
  // The schedule ignores the total, so a run that is extended equals one that was long from the
  // start.
  const double rate = 3e-3 / (1 + std::pow(count / 1000, 2));
  rate_ = rate * std::sqrt(1 - std::pow(kSquareDecay, count)) / (1 - std::pow(kMeanDecay, count));
}

}  // namespace fashion_mnist
