// Runs that end early: what they save, and what they say.
#include <csignal>

#include "tests/gpu/fixture.h"

namespace relight::test {
namespace {

// With these, no lower tier gets a turn after the first steps.
const std::string kDeviceOnly = "--host-seconds=1000 --checkpoint-seconds=1000 ";

class StopSave : public Gpu {
 protected:
  void ExpectResumesFromDisk(int64_t step) {
    EXPECT_EQ(LastEnd().step(), step);
    const std::string settings = "odd steps=" + std::to_string(step + 20);
    ExpectFinished(Run(settings), settings);
    EXPECT_EQ(LastRestore().tier(), pb::DISK);
    EXPECT_EQ(LastRestore().id().step(), step);
  }
};

TEST_F(StopSave, SigtermSavesAtTheNextStep) {
  Child child = Start(kDeviceOnly + "odd chatty steps=1000000");
  ASSERT_TRUE(child.WaitForOutput("step 40\n"));
  child.Signal(SIGTERM);
  ASSERT_EQ(child.Wait().exit_code, 75) << child.err();
  EXPECT_GE(LastEnd().step(), 40);
  ExpectResumesFromDisk(LastEnd().step());
}

TEST_F(StopSave, SigtermRescuesDeviceOnlyStateFromAStepThatNeverEnds) {
  Child child = Start(kDeviceOnly + "--grace=12 odd stall=60 wait_every=1");
  ASSERT_TRUE(child.WaitForOutput("stalled"));
  child.Signal(SIGTERM);
  ASSERT_EQ(child.Wait().exit_code, 75) << child.err();
  ExpectResumesFromDisk(60);
}

TEST_F(StopSave, GivingUpRescuesDeviceOnlyStateFromADeadWorker) {
  ASSERT_EQ(Run(kDeviceOnly + "--max-restarts=0 odd gpu_fault=60 wait_every=1").exit_code, 70);
  EXPECT_EQ(FirstFault().kind(), pb::CONTEXT_FAULT);
  ExpectResumesFromDisk(60);
}

class ReturningFault : public Gpu {
 protected:
  pb::Fault Diagnosed() const {
    for (const pb::Event& event : Events(pb::Event::kFailed)) {
      if (event.failed().diagnostic()) return event.failed().fault();
    }
    ADD_FAILURE() << "no diagnostic rerun failed";
    return {};
  }
};

TEST_F(ReturningFault, IsTracedToItsStepKernelAndLine) {
  const Outcome outcome = Run("bad_batch=61");
  EXPECT_EQ(outcome.exit_code, 70);
  const pb::Fault fault = Diagnosed();
  EXPECT_EQ(fault.step(), 61);
  EXPECT_CONTAINS(fault.kernel(), "ScatterRow");
  const std::string line = Printed(outcome.out, "scatters_at").at(0);
  EXPECT_CONTAINS(fault.source_location(), line);
  for (const char* part : {"step 61", "ScatterRow", line.c_str(), "reproduce.sh"}) {
    EXPECT_CONTAINS(outcome.err, part);
  }
  EXPECT_GT(LastEnd().step(), 0);
}

TEST_F(ReturningFault, IsTracedToItsKernelWithoutTheSanitizer) {
  EXPECT_EQ(Run("bad_batch=61", {{"RELIGHT_DIAGNOSE_WITH", "trace"}}).exit_code, 70);
  EXPECT_EQ(Diagnosed().step(), 61);
  EXPECT_CONTAINS(Diagnosed().kernel(), "ScatterRow");
}

TEST_F(ReturningFault, IsSkippedWithinTheBudget) {
  ExpectFinished(Run("--skip-budget=1 bad_batch=61"), "omit=61");
  EXPECT_EQ(FirstFault().kind(), pb::CONTEXT_FAULT);
  ASSERT_EQ(Events(pb::Event::kSkipped).size(), 1U);
  EXPECT_EQ(Last(pb::Event::kSkipped).skipped().step(), 61);
}

TEST_F(ReturningFault, ADeviceAssertStopsAfterOneRerun) {
  EXPECT_EQ(Run("--inject=device_assert@60!").exit_code, 70);
  EXPECT_EQ(FirstFault().kind(), pb::DEVICE_ASSERT);
  EXPECT_EQ(Attempts(), 2U);
  EXPECT_EQ(Diagnosed().step(), 60);
}

class WrongArchitecture : public Gpu {
 protected:
  void ExpectStopsAtOnce(const std::string& program) {
    int major = 0;
    ASSERT_EQ(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0), cudaSuccess);
    if (major == 7) GTEST_SKIP() << "needs a GPU that cannot run sm_75 code";
    const Outcome outcome = Execute(
        Relight({"--snapshot-every=1", "--max-restarts=3"}, {Built("tests/trainer/" + program)}));
    EXPECT_EQ(outcome.exit_code, 78);
    EXPECT_EQ(Attempts(), 1U);
    const pb::Fault fault = FirstFault();
    EXPECT_EQ(fault.kind(), pb::ENVIRONMENT);
    EXPECT_CONTAINS(fault.error(), "no kernel image");
    EXPECT_CONTAINS(outcome.err, "sm_75");
  }
};

TEST_F(WrongArchitecture, StopsATrainer) { ExpectStopsAtOnce("trainer_sm75"); }
TEST_F(WrongArchitecture, StopsAProgramWithoutTheLibrary) { ExpectStopsAtOnce("unaware_sm75"); }

}  // namespace
}  // namespace relight::test
