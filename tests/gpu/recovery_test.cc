// Faults that a restart mends.
#include "tests/gpu/fixture.h"

namespace relight::test {
namespace {

const std::string kAllEntries = "managed pinned odd tied frozen moving two_streams";

class DeviceTier : public Gpu {
 protected:
  // An illegal access in step 60 costs nothing but a restore from GPU memory.
  void Survives(const std::string& settings, const std::string& options = "") {
    const Outcome outcome = Run(options + " " + settings + " gpu_fault=60");
    ExpectFinished(outcome, settings);
    EXPECT_LACKS(outcome.out, "lingered");
    ExpectOneRecovery(pb::CONTEXT_FAULT, 60);
    EXPECT_EQ(LastFault().step(), 60);
    EXPECT_EQ(LastRestore().tier(), pb::DEVICE);
    EXPECT_EQ(LastRestore().passed_over_size(), 0);
  }
};

TEST_F(DeviceTier, RestoresDeviceAndHostMemoryFromTheLastStep) {
  Survives("wait_every=1");
  EXPECT_EQ(LastRestore().id().step(), 60);
}
TEST_F(DeviceTier, RestoresManagedMemory) { Survives("managed"); }
TEST_F(DeviceTier, RestoresPinnedMemory) { Survives("pinned"); }
TEST_F(DeviceTier, RestoresUnalignedEntriesAndSparesTheirNeighbours) { Survives("odd"); }
TEST_F(DeviceTier, RestoresFrozenEntries) { Survives("frozen"); }
TEST_F(DeviceTier, RestoresARegionThatMovesAndResizes) { Survives("moving"); }
TEST_F(DeviceTier, JoinsASecondStream) { Survives("two_streams"); }
TEST_F(DeviceTier, KeepsHostStateInStepWhileTheHostRunsFarAhead) { Survives("wait_every=25"); }

TEST_F(DeviceTier, RestoresTiedEntriesAndStoresThemOnce) {
  Survives("tied weights=100000");
  EXPECT_LT(LastRestore().state_bytes(), 2 * 400'000U);
}

TEST_F(DeviceTier, CatchesAFaultThatTheTrainerIgnores) { Survives("reaction=ignore"); }
TEST_F(DeviceTier, EndsATrainerThatSpinsOnADeadContext) { Survives("reaction=spin"); }
TEST_F(DeviceTier, CatchesAFaultBehindAnException) { Survives("reaction=throw"); }
TEST_F(DeviceTier, CatchesAFaultBehindExit1) { Survives("reaction=exit"); }

TEST_F(DeviceTier, NamesTheScopeThatFaultedAndTheCallThatNoticed) {
  // The long step lets the host reach its wait before the GPU reaches the fault.
  Survives("step_us=10000 wait_every=1");
  const pb::Fault fault = LastFault();
  EXPECT_EQ(fault.scope(), "embedding");
  EXPECT_CONTAINS(fault.noticed_by(), "cudaStreamSynchronize");
  EXPECT_CONTAINS(fault.noticed_by(), "model.cc");
}

TEST_F(DeviceTier, WorksWithGraphsWhileTheLowerTiersAreBusy) {
  Survives("graph", "--host-seconds=0.01 --checkpoint-every=8");
  EXPECT_EQ(LastFault().scope(), "embedding");
}

TEST_F(DeviceTier, PassesOverADamagedSnapshot) {
  const Outcome outcome = Run("gpu_fault=60 damage wait_every=1");
  ExpectFinished(outcome);
  EXPECT_CONTAINS(outcome.out, "damaged 1\n");
  ExpectOneRecovery(pb::CONTEXT_FAULT, 60);
  const pb::Event::Restored restored = LastRestore();
  EXPECT_GT(restored.passed_over_size(), 0);
  EXPECT_TRUE(restored.id().step() < 60 || restored.tier() != pb::DEVICE);
}

TEST_F(DeviceTier, ServesATrainerThatSupervisesItself) {
  ExpectFinished(Execute({Trainer(), "steps=100", "gpu_fault=60", "step_us=10000"}));
  ExpectOneRecovery(pb::CONTEXT_FAULT, 60);
  EXPECT_EQ(LastRestore().tier(), pb::DEVICE);
}

TEST_F(DeviceTier, ServesTheThirdRunBehindTwoThatAreFinished) {
  ExpectFinished(Run("earlier=a,b gpu_fault=60 wait_every=1"), "earlier=a,b");
  EXPECT_EQ(Faults("run/run-3"), Words{"context_fault@60"});
  EXPECT_EQ(Restores("run/run-3"), Words{"device@60"});
  for (const char* earlier : {"run", "run/run-2"}) {
    EXPECT_EQ(Faults(earlier), Words{});
    EXPECT_EQ(Restores(earlier), Words{"disk@5"});
  }
}

TEST_F(DeviceTier, NeverCommitsBehindAFaultUnderSkipAbortAlone) {
  ExpectFinished(Run("gpu_fault=60 reaction=ignore",
                     {{"CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1"},
                      {"CUDA_COREDUMP_GENERATION_FLAGS",
                       "skip_abort,skip_global_memory,skip_shared_memory,skip_local_memory"},
                      {"CUDA_COREDUMP_FILE", folder_ / "gpu-core"}}));
  // Without that flag, the driver aborts the process once it has written the dump.
  const bool aborted = FirstFault().kind() == pb::CRASH;
  ExpectOneRecovery(aborted ? pb::CRASH : pb::CONTEXT_FAULT, 60);
}

class FewSlots : public Gpu {
 protected:
  // The weights are large enough that an update would overtake a copy that it did not wait for.
  pb::Tier TierThatServes(const std::string& options, const std::string& more_settings) {
    const std::string settings = "weights=4000003 step_us=10000 steps=70 odd " + more_settings;
    ExpectFinished(Run("--host-seconds=0.01 " + options + " " + settings + " gpu_fault=60"),
                   settings);
    ExpectOneRecovery(pb::CONTEXT_FAULT, 60);
    const pb::Event::Restored restored = LastRestore();
    EXPECT_EQ(restored.passed_over_size(), 0);
    return restored.tier();
  }
};

TEST_F(FewSlots, OneOnTheDevice) {
  EXPECT_EQ(TierThatServes("--device-slots=1", "before_update"), pb::DEVICE);
}
TEST_F(FewSlots, NoneOnTheDevice) {
  EXPECT_EQ(TierThatServes("--device-slots=0", "managed two_streams"), pb::HOST);
}
TEST_F(FewSlots, NoneOnTheDeviceAndTheCopyOverlapsTheStep) {
  EXPECT_EQ(TierThatServes("--device-slots=0", "before_update"), pb::HOST);
}
TEST_F(FewSlots, NoneAtAll) {
  EXPECT_EQ(TierThatServes("--device-slots=0 --host-slots=0 --checkpoint-every=25", ""), pb::DISK);
}

TEST_F(Gpu, WithNoSlotsTheTrainersOwnMemoryIsRescued) {
  const std::string settings = "weights=4000003 steps=70 odd tied two_streams before_update";
  ExpectFinished(
      Run("--device-slots=0 --host-slots=0 --inject=illegal_address@60 wait_every=1 " + settings),
      settings);
  EXPECT_TRUE(LastRestore().rescued());
  EXPECT_EQ(LastRestore().id().step(), 60);
}

class Injection : public Gpu {
 protected:
  void Survives(const std::string& name, pb::FailureKind kind, const std::string& more = "") {
    ExpectFinished(Run("--inject=" + name + "@60 " + more));
    ExpectOneRecovery(kind, 60);
  }
  void ExpectDeadContext(const std::string& name, const std::string& error) {
    Survives(name, pb::CONTEXT_FAULT);
    EXPECT_CONTAINS(LastFault().error(), error);
    EXPECT_EQ(LastRestore().tier(), pb::DEVICE);
  }
};

TEST_F(Injection, IllegalAddress) { ExpectDeadContext("illegal_address", "illegal memory access"); }
TEST_F(Injection, IllegalInstruction) {
  ExpectDeadContext("illegal_instruction", "illegal instruction");
}
TEST_F(Injection, MisalignedAddress) { ExpectDeadContext("misaligned_address", "misaligned"); }
TEST_F(Injection, Segv) { Survives("segv", pb::CRASH); }
TEST_F(Injection, Kill) { Survives("kill", pb::KILLED); }
TEST_F(Injection, Nan) { Survives("nan", pb::NON_FINITE); }
TEST_F(Injection, OutOfMemoryAlone) { Survives("oom", pb::DEVICE_OOM); }
TEST_F(Injection, HangAlone) { Survives("hang", pb::HANG, "--hang-timeout=2"); }

TEST_F(Injection, ADeviceAssertThatDoesNotReturnCostsOneDiagnosticRerun) {
  ExpectFinished(Run("--inject=device_assert@60"));
  EXPECT_EQ(FirstFault().kind(), pb::DEVICE_ASSERT);
  EXPECT_TRUE(Events(pb::Event::kLaunched).at(1).launched().diagnostic());
}

TEST_F(Gpu, AnErrorThatLeavesTheContextHealthyReachesTheCaller) {
  const Outcome outcome = Run("healthy_errors=30");
  ExpectFinished(outcome);
  EXPECT_CONTAINS(outcome.out, "the allocation gave 2: ");
  EXPECT_CONTAINS(outcome.out, "the launch gave ");
  EXPECT_TRUE(Faults().empty());
}

TEST_F(Gpu, AStandbyTakesOverAndIsReplaced) {
  ExpectFinished(Run("--standby gpu_fault=40,80 await_standby step_us=10000 odd"), "odd");
  ASSERT_EQ(Faults().size(), 2U);
  EXPECT_EQ(Takeovers(), 2U);
  for (const int i : {0, 1}) {
    EXPECT_CONTAINS(Faults()[i], "context_fault@");
    EXPECT_CONTAINS(Restores().at(i), "device@");
  }
}

TEST_F(Gpu, ACheckpointMovesToTheCpuAndBack) {
  ASSERT_EQ(Run(kAllEntries + " --stop-at-step=30").exit_code, 75);
  ASSERT_EQ(Run(kAllEntries + " cpu --stop-at-step=60", {{"CUDA_VISIBLE_DEVICES", ""}}).exit_code,
            75);
  EXPECT_EQ(LastRestore().id().step(), 30);
  EXPECT_FALSE(LastRestore().uses_gpu());

  ExpectFinished(Run(kAllEntries), kAllEntries);
  EXPECT_EQ(LastRestore().id().step(), 60);
  EXPECT_TRUE(LastRestore().uses_gpu());
}

}  // namespace
}  // namespace relight::test
