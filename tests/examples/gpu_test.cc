// The example on a GPU, with the real data and real faults.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <list>

#include "examples/fashion_mnist/device.h"
#include "tests/examples/example.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

class ExampleOnGpu : public testing::Test {
 protected:
  void SetUp() override {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess) GTEST_SKIP() << "no GPU: " << cudaGetErrorString(status);
  }
};

// A run of the default length, under way from its construction.
struct Training {
  // Each of `injected` fires in turn, at steps spread over the run.
  explicit Training(const std::vector<std::string>& injected)
      : kinds(injected),
        child(ExampleCommand({"--dir", dir.path(), "--device", "cuda"}),
              {{"RELIGHT_INJECT", Schedule(injected)}}) {}

  static std::string Schedule(const std::vector<std::string>& injected) {
    std::string schedule;
    for (size_t i = 0; i < injected.size(); ++i) {
      const size_t step = 2800 * (i + 1) / (injected.size() + 1);
      schedule += (i == 0 ? "" : ",") + injected[i] + "@" + std::to_string(step);
    }
    return schedule;
  }

  std::vector<std::string> kinds;
  ScratchDir dir;
  Child child;
};

void ExpectRecoveries(Training& training, const std::string& undisturbed_digest) {
  const Outcome outcome = training.child.Wait();
  SCOPED_TRACE(outcome.err);
  std::printf("%s: accuracy %.2f%%, digest %s\n", Training::Schedule(training.kinds).c_str(),
              AccuracyOf(outcome), DigestOf(outcome).c_str());
  EXPECT_EQ(DigestOf(outcome), undisturbed_digest);

  const std::vector<Recovery> recoveries = StatusOf(training.dir.path()).recoveries;
  ASSERT_EQ(recoveries.size(), training.kinds.size());
  for (size_t i = 0; i < recoveries.size(); ++i) {
    const Recovery& recovery = recoveries[i];
    std::printf("  %s at step %ld: resumed at %ld from the %s tier in %.0f ms\n",
                recovery.kind.c_str(), recovery.step, recovery.resumed_step, recovery.tier.c_str(),
                recovery.milliseconds);
    EXPECT_GT(recovery.resumed_step, 0);
    if (training.kinds[i] == "segv") {
      EXPECT_EQ(recovery.kind, "crash");
    } else if (training.kinds[i] == "kill") {
      EXPECT_EQ(recovery.kind, "killed");
    } else {
      EXPECT_EQ(recovery.kind, "context_fault");
      EXPECT_EQ(recovery.tier, "device");
    }
  }
}

// One case, because all of its runs share one undisturbed run and can share the GPU.
TEST_F(ExampleOnGpu, Reaches88PercentAndTheSameBitsAfterEachFaultAndAfterTwenty) {
  const std::vector<std::string> kinds = {"illegal_address", "illegal_instruction",
                                          "misaligned_address", "segv", "kill"};
  std::vector<std::string> twenty(20);
  for (size_t i = 0; i < twenty.size(); ++i) twenty[i] = kinds[i % kinds.size()];

  Training undisturbed({});
  std::list<Training> disturbed;
  for (const std::string& kind : kinds) disturbed.emplace_back(std::vector{kind});
  disturbed.emplace_back(twenty);

  const Outcome outcome = undisturbed.child.Wait();
  std::printf("undisturbed: accuracy %.2f%%, digest %s\n", AccuracyOf(outcome),
              DigestOf(outcome).c_str());
  EXPECT_CONTAINS(outcome.out, "training on the GPU");
  EXPECT_GE(AccuracyOf(outcome), 88);
  EXPECT_TRUE(StatusOf(undisturbed.dir.path()).recoveries.empty());
  for (Training& training : disturbed) ExpectRecoveries(training, DigestOf(outcome));
}

std::vector<float> GradientsOn(const std::string& device) {
  const auto net = Must(fashion_mnist::NewNet(device, ExampleProgram()));
  net->Forward(StripedBatch(1), fashion_mnist::Dropout::ForStep(1));
  net->Backward();
  std::vector<float> gradients(fashion_mnist::kParameterCount);
  EXPECT_EQ(cudaMemcpy(gradients.data(), net->arrays().gradients, gradients.size() * sizeof(float),
                       cudaMemcpyDefault),
            cudaSuccess);
  return gradients;
}

TEST_F(ExampleOnGpu, GradientsMatchThoseOfTheCpu) {
  const std::vector<float> cpu = GradientsOn("cpu"), gpu = GradientsOn("cuda");
  const auto relative_error = [&](int begin, int end) {
    double error = 0, size = 0;
    for (int i = begin; i < end; ++i) {
      error += (cpu[i] - gpu[i]) * (cpu[i] - gpu[i]);
      size += cpu[i] * cpu[i];
    }
    return std::sqrt(error / size);
  };
  // Rounding can tip a near tie in a pooling window or at a ReLU.
  for (const fashion_mnist::Layer& layer : fashion_mnist::kLayers) {
    EXPECT_LT(relative_error(layer.weights, layer.biases()), 0.01) << layer.name;
    EXPECT_LT(relative_error(layer.biases(), layer.end()), 0.01) << layer.name;
  }
}

}  // namespace
}  // namespace relight::test
