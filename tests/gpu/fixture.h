#pragma once

#include <cuda_runtime_api.h>

#include "tests/support/training.h"

namespace relight::test {

// The trainer with tests/trainer/cuda's model, under `relight run` with a snapshot at each step.
// Skips its case without a GPU. A case with "Alone" in its name must not share the GPU.
class Gpu : public SupervisorTest {
 protected:
  Gpu() : SupervisorTest("--dir=run --snapshot-every=1 steps=100", UnderRelight({{Trainer()}})) {}

  static std::string Trainer() { return Built("tests/trainer/trainer_cuda"); }

  void SetUp() override {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) GTEST_SKIP() << "needs a GPU";
  }

  // The run finished with the state of an undisturbed one that has these settings.
  static void ExpectFinished(const Outcome& outcome, const std::string& settings = "") {
    // The CPU computes the same bits, so a fault in the CUDA back end cannot hide in both runs.
    const Training on_cpu("cpu steps=100", {{Trainer()}, {{"CUDA_VISIBLE_DEVICES", ""}}});
    EXPECT_TRUE(on_cpu.HasUndisturbedBits(outcome, settings));
  }

  // Exactly one attempt failed, in this way, and the next resumed from a state up to `step`.
  void ExpectOneRecovery(pb::FailureKind kind, int64_t step) const {
    EXPECT_EQ(Faults().size(), 1U);
    EXPECT_EQ(pb::FailureKind_Name(LastFault().kind()), pb::FailureKind_Name(kind));
    EXPECT_GT(LastRestore().id().step(), 0) << "starting over would give the right digest too";
    EXPECT_LE(LastRestore().id().step(), step);
  }

  pb::Fault FirstFault() const { return Events(pb::Event::kFailed).at(0).failed().fault(); }
};

}  // namespace relight::test
