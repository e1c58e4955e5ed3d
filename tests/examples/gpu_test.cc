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
struct Drilled {
  // Each of `injected` fires in turn, at steps spread over the run.
  explicit Drilled(const std::vector<std::string>& injected)
      : kinds(injected), child(training.Start("", {{"RELIGHT_INJECT", Schedule(injected)}})) {}

  static std::string Schedule(const std::vector<std::string>& injected) {
    std::string schedule;
    for (size_t i = 0; i < injected.size(); ++i) {
      const size_t step = 2800 * (i + 1) / (injected.size() + 1);
      schedule += (i == 0 ? "" : ",") + injected[i] + "@" + std::to_string(step);
    }
    return schedule;
  }

  std::vector<std::string> kinds;
  Training training{"--dir run --device cuda", {{ExampleProgram()}}};
  Child child;
};

std::string DigestOf(const Outcome& outcome) {
  EXPECT_EXIT_CODE(outcome, 0);
  return Printed(outcome.out, "digest").at(0);
}

void ExpectRecoveries(Drilled& run, const std::string& undisturbed_digest) {
  const Outcome outcome = run.child.Wait();
  SCOPED_TRACE(outcome.err);
  EXPECT_EQ(DigestOf(outcome), undisturbed_digest);
  std::printf("%s: accuracy %.2f%%\n", Drilled::Schedule(run.kinds).c_str(), AccuracyOf(outcome));
  EXPECT_EQ(run.training.LastEnd().state(), pb::Event::Ended::FINISHED);

  const Words faults = run.training.Faults();
  ASSERT_EQ(faults.size(), run.kinds.size());
  const std::vector<pb::Event> restores = run.training.Events(pb::Event::kRestored);
  for (size_t i = 0; i < faults.size(); ++i) {
    const pb::Event::Restored& restored = restores.at(i + 1).restored();
    std::printf("  %s: resumed at %ld from %s in %.0f ms\n", faults[i].c_str(),
                restored.id().step(), pb::Tier_Name(restored.tier()).c_str(),
                restored.recovery_ms());
    EXPECT_GT(restored.id().step(), 0);
    if (run.kinds[i] == "segv") {
      EXPECT_CONTAINS(faults[i], "crash@");
    } else if (run.kinds[i] == "kill") {
      EXPECT_CONTAINS(faults[i], "killed@");
    } else {
      EXPECT_CONTAINS(faults[i], "context_fault@");
      EXPECT_EQ(restored.tier(), pb::DEVICE);
    }
  }
}

// One case, because all of its runs share one undisturbed run and can share the GPU.
TEST_F(ExampleOnGpu, Reaches88PercentAndTheSameBitsAfterEachFaultAndAfterTwenty) {
  const std::vector<std::string> kinds = {"illegal_address", "illegal_instruction",
                                          "misaligned_address", "segv", "kill"};
  std::vector<std::string> twenty(20);
  for (size_t i = 0; i < twenty.size(); ++i) twenty[i] = kinds[i % kinds.size()];

  Drilled undisturbed({});
  std::list<Drilled> disturbed;
  for (const std::string& kind : kinds) disturbed.emplace_back(std::vector{kind});
  disturbed.emplace_back(twenty);

  const Outcome outcome = undisturbed.child.Wait();
  std::printf("undisturbed: accuracy %.2f%%, digest %s\n", AccuracyOf(outcome),
              DigestOf(outcome).c_str());
  EXPECT_CONTAINS(outcome.out, "training on the GPU");
  EXPECT_GE(AccuracyOf(outcome), 88);
  EXPECT_TRUE(undisturbed.training.Faults().empty());
  for (Drilled& run : disturbed) ExpectRecoveries(run, DigestOf(outcome));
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
