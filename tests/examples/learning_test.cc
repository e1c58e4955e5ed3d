// Whether the CPU back end computes what it claims to.
#include "examples/fashion_mnist/cpu/net.h"
#include "tests/examples/example.h"
#include "tests/support/testing.h"

namespace fashion_mnist {
namespace {

namespace test = relight::test;

TEST(ExampleNet, GradientsMatchFiniteDifferences) {
  const std::unique_ptr<Net> net = NewCpuNet();
  const Batch batch = test::StripedBatch(1);
  const auto loss = [&] {
    net->Forward(batch, Dropout::ForStep(1));
    return Loss(net->ReadLogits(), batch);
  };
  loss();
  net->Backward();

  const Net::Arrays arrays = net->arrays();
  const std::vector<float> initial = InitialParameters();
  // The loss's slope along the gradient of one tensor is that gradient's length.
  const auto check = [&](int begin, int end) {
    double squares = 0;
    for (int i = begin; i < end; ++i) squares += arrays.gradients[i] * arrays.gradients[i];
    const double length = std::sqrt(squares);
    const auto loss_at = [&](double distance) {
      for (int i = begin; i < end; ++i) {
        arrays.parameters[i] = initial[i] + distance * arrays.gradients[i] / length;
      }
      return loss();
    };
    constexpr double kNudge = 1e-3;
    EXPECT_NEAR((loss_at(kNudge) - loss_at(-kNudge)) / (2 * kNudge) / length, 1, 0.02);
    loss_at(0);
  };
  for (const Layer& layer : kLayers) {
    SCOPED_TRACE(layer.name);
    check(layer.weights, layer.biases());
    check(layer.biases(), layer.end());
  }
}

}  // namespace
}  // namespace fashion_mnist
