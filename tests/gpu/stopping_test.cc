// Runs that end early: what they save, and what they say.
#include <cuda_runtime_api.h>

#include <csignal>

#include "tests/gpu/fixture.h"

namespace relight::test {
namespace {

// With these, no lower tier gets a turn after the first steps.
constexpr char kDeviceOnly[] = "--host-seconds 1000 --checkpoint-seconds 1000 ";

class StopSave : public Gpu {
 protected:
  void ExpectResumesFromDisk(int64_t step) {
    EXPECT_EQ(Events().ended.step(), step);
    const std::string settings = "odd steps=" + std::to_string(step + 20);
    ExpectFinished(Train("", settings), settings);
    EXPECT_EQ(Events().first_restore.tier(), pb::DISK);
    EXPECT_EQ(Events().first_restore.id().step(), step);
  }
};

TEST_F(StopSave, SigtermSavesAtTheNextStep) {
  Child& child = StartTrainer(kDeviceOnly, "odd steps=1000000");
  ASSERT_TRUE(child.WaitForOutput("step 40\n"));
  child.Signal(SIGTERM);
  ASSERT_EQ(child.Wait().exit_code, 75);
  EXPECT_GE(Events().ended.step(), 40);
  ExpectResumesFromDisk(Events().ended.step());
}

TEST_F(StopSave, SigtermRescuesDeviceOnlyStateFromAStepThatNeverEnds) {
  Child& child = StartTrainer(kDeviceOnly + std::string("--grace 12"), "odd stall=60 wait_every=1");
  ASSERT_TRUE(child.WaitForOutput("stalled"));
  child.Signal(SIGTERM);
  ASSERT_EQ(child.Wait().exit_code, 75);
  ExpectResumesFromDisk(60);
}

TEST_F(StopSave, GivingUpRescuesDeviceOnlyStateFromADeadWorker) {
  const std::string options = kDeviceOnly + std::string("--max-restarts 0");
  ASSERT_EQ(Train(options, "odd fault=60 wait_every=1").exit_code, 70);
  EXPECT_EQ(Events().recoveries.at(0).failed.fault().kind(), pb::CONTEXT_FAULT);
  ExpectResumesFromDisk(60);
}

class ReturningFault : public Gpu {
 protected:
  pb::Fault Diagnosed() const {
    for (const Recovery& recovery : Events().recoveries) {
      if (recovery.failed.diagnostic()) return recovery.failed.fault();
    }
    ADD_FAILURE() << "no diagnostic rerun failed";
    return {};
  }
};

TEST_F(ReturningFault, IsTracedToItsStepKernelAndLine) {
  const Outcome outcome = Train("", "bad_batch=61");
  EXPECT_EQ(outcome.exit_code, 70);
  const pb::Fault fault = Diagnosed();
  EXPECT_EQ(fault.step(), 61);
  EXPECT_CONTAINS(fault.kernel(), "ScatterRow");
  const std::string line = "kernels.cu:" + After(outcome.out, "scatters at kernels.cu:");
  EXPECT_CONTAINS(fault.source_location(), line);
  for (const char* part : {"step 61", "ScatterRow", line.c_str(), "reproduce.sh"}) {
    EXPECT_CONTAINS(outcome.err, part);
  }
  EXPECT_GT(Events().ended.step(), 0);
}

TEST_F(ReturningFault, IsTracedToItsKernelWithoutTheSanitizer) {
  EXPECT_EQ(Train("", "bad_batch=61", {{"RELIGHT_DIAGNOSE_WITH", "trace"}}).exit_code, 70);
  EXPECT_EQ(Diagnosed().step(), 61);
  EXPECT_CONTAINS(Diagnosed().kernel(), "ScatterRow");
}

TEST_F(ReturningFault, IsSkippedWithinTheBudget) {
  ExpectFinished(Train("--skip-budget 1", "bad_batch=61"), "omit=61");
  EXPECT_EQ(Events().recoveries.at(0).failed.fault().kind(), pb::CONTEXT_FAULT);
  EXPECT_EQ(Events().skipped, std::vector<int64_t>{61});
}

TEST_F(ReturningFault, ADeviceAssertStopsAfterOneRerun) {
  EXPECT_EQ(Train("--inject device_assert@60!", "").exit_code, 70);
  EXPECT_EQ(Events().recoveries.at(0).failed.fault().kind(), pb::DEVICE_ASSERT);
  EXPECT_EQ(Events().launches.size(), 2U);
  EXPECT_EQ(Diagnosed().step(), 60);
}

class WrongArchitecture : public Gpu {
 protected:
  void ExpectStopsAtOnce(const std::string& program) {
    int major = 0;
    ASSERT_EQ(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0), cudaSuccess);
    if (major == 7) GTEST_SKIP() << "needs a GPU that cannot run sm_75 code";
    const Outcome outcome = StartTrainer("--max-restarts 3", "", {}, program).Wait();
    EXPECT_EQ(outcome.exit_code, 78);
    EXPECT_EQ(Events().launches.size(), 1U);
    const pb::Fault fault = Events().recoveries.at(0).failed.fault();
    EXPECT_EQ(fault.kind(), pb::ENVIRONMENT);
    EXPECT_CONTAINS(fault.error(), "no kernel image");
    EXPECT_CONTAINS(outcome.err, "sm_75");
  }
};

TEST_F(WrongArchitecture, StopsATrainer) { ExpectStopsAtOnce("trainer_sm75"); }
TEST_F(WrongArchitecture, StopsAProgramWithoutTheLibrary) { ExpectStopsAtOnce("unaware_sm75"); }

}  // namespace
}  // namespace relight::test
