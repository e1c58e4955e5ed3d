// Faults that a restart mends.
#include "tests/gpu/fixture.h"

namespace relight::test {
namespace {

constexpr char kAllEntries[] = "managed pinned odd tied frozen moving two_streams";

class DeviceTier : public Gpu {
 protected:
  // An illegal access in step 60 costs nothing but a restore from GPU memory.
  Recovery Survives(const std::string& settings, const std::string& options = "") {
    const Outcome outcome = Train(options, settings + " fault=60");
    ExpectFinished(outcome, settings);
    EXPECT_LACKS(outcome.out, "lingered");
    Recovery recovery = ExpectOneRecovery(pb::CONTEXT_FAULT, 60);
    EXPECT_EQ(recovery.failed.fault().step(), 60);
    EXPECT_EQ(recovery.restored.tier(), pb::DEVICE);
    EXPECT_EQ(recovery.restored.passed_over_size(), 0);
    return recovery;
  }
};

TEST_F(DeviceTier, RestoresDeviceAndHostMemoryFromTheLastStep) {
  EXPECT_EQ(Survives("wait_every=1").restored.id().step(), 60);
}
TEST_F(DeviceTier, RestoresManagedMemory) { Survives("managed"); }
TEST_F(DeviceTier, RestoresPinnedMemory) { Survives("pinned"); }
TEST_F(DeviceTier, RestoresUnalignedEntriesAndSparesTheirNeighbours) { Survives("odd"); }
TEST_F(DeviceTier, RestoresFrozenEntries) { Survives("frozen"); }
TEST_F(DeviceTier, RestoresARegionThatMovesAndResizes) { Survives("moving"); }
TEST_F(DeviceTier, JoinsASecondStream) { Survives("two_streams"); }
TEST_F(DeviceTier, KeepsHostStateInStepWhileTheHostRunsFarAhead) { Survives("wait_every=25"); }

TEST_F(DeviceTier, RestoresTiedEntriesAndStoresThemOnce) {
  EXPECT_LT(Survives("tied weights=100000").restored.state_bytes(), 2 * 400'000U);
}

TEST_F(DeviceTier, CatchesAFaultThatTheTrainerIgnores) { Survives("ignore"); }
TEST_F(DeviceTier, EndsATrainerThatSpinsOnADeadContext) { Survives("spin"); }
TEST_F(DeviceTier, CatchesAFaultBehindAnException) { Survives("throw"); }
TEST_F(DeviceTier, CatchesAFaultBehindExit1) { Survives("exit"); }

TEST_F(DeviceTier, NamesTheScopeThatFaultedAndTheCallThatNoticed) {
  // The long step lets the host reach its wait before the GPU reaches the fault.
  const pb::Fault fault = Survives("step_us=10000 wait_every=1").failed.fault();
  EXPECT_EQ(fault.scope(), "embedding");
  EXPECT_CONTAINS(fault.noticed_by(), "cudaStreamSynchronize");
  EXPECT_CONTAINS(fault.noticed_by(), "model.cc");
}

TEST_F(DeviceTier, WorksWithGraphsWhileTheLowerTiersAreBusy) {
  const Recovery recovery = Survives("graph", "--host-seconds 0.01 --checkpoint-every 8");
  EXPECT_EQ(recovery.failed.fault().scope(), "embedding");
}

TEST_F(DeviceTier, PassesOverADamagedSnapshot) {
  const Outcome outcome = Train("", "fault=60 damage wait_every=1");
  ExpectFinished(outcome);
  EXPECT_CONTAINS(outcome.out, "damaged 1 snapshot");
  const pb::Event::Restored restored = ExpectOneRecovery(pb::CONTEXT_FAULT, 60).restored;
  EXPECT_GT(restored.passed_over_size(), 0);
  EXPECT_TRUE(restored.id().step() < 60 || restored.tier() != pb::DEVICE);
}

TEST_F(DeviceTier, ServesATrainerThatSupervisesItself) {
  ExpectFinished(Start({Built("tests/trainer/cuda/trainer"), "fault=60", "step_us=10000"}).Wait());
  EXPECT_EQ(ExpectOneRecovery(pb::CONTEXT_FAULT, 60).restored.tier(), pb::DEVICE);
}

TEST_F(DeviceTier, NeverCommitsBehindAFaultUnderSkipAbortAlone) {
  ExpectFinished(Train("", "fault=60 ignore",
                       {{"CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1"},
                        {"CUDA_COREDUMP_GENERATION_FLAGS",
                         "skip_abort,skip_global_memory,skip_shared_memory,skip_local_memory"},
                        {"CUDA_COREDUMP_FILE", folder_ / "gpu-core"}}));
  // Without that flag, the driver aborts the process once it has written the dump.
  const bool aborted = Events().recoveries.at(0).failed.fault().kind() == pb::CRASH;
  ExpectOneRecovery(aborted ? pb::CRASH : pb::CONTEXT_FAULT, 60);
}

class FewSlots : public Gpu {
 protected:
  // The weights are large enough that an update would overtake a copy that it did not wait for.
  pb::Tier TierThatServes(const std::string& options, const std::string& more_settings) {
    const std::string settings = "weights=4000003 step_us=10000 steps=70 odd " + more_settings;
    ExpectFinished(Train("--host-seconds 0.01 " + options, settings + " fault=60"), settings);
    const pb::Event::Restored restored = ExpectOneRecovery(pb::CONTEXT_FAULT, 60).restored;
    EXPECT_EQ(restored.passed_over_size(), 0);
    return restored.tier();
  }
};

TEST_F(FewSlots, OneOnTheDevice) {
  EXPECT_EQ(TierThatServes("--device-slots 1", "before_update"), pb::DEVICE);
}
TEST_F(FewSlots, NoneOnTheDevice) {
  EXPECT_EQ(TierThatServes("--device-slots 0", "managed two_streams"), pb::HOST);
}
TEST_F(FewSlots, NoneOnTheDeviceAndTheCopyOverlapsTheStep) {
  EXPECT_EQ(TierThatServes("--device-slots 0", "before_update"), pb::HOST);
}
TEST_F(FewSlots, NoneAtAll) {
  EXPECT_EQ(TierThatServes("--device-slots 0 --host-slots 0 --checkpoint-every 25", ""), pb::DISK);
}

class Injection : public Gpu {
 protected:
  Recovery Survives(const std::string& name, pb::FailureKind kind, const std::string& more = "") {
    ExpectFinished(Train("--inject " + name + "@60 " + more, ""));
    return ExpectOneRecovery(kind, 60);
  }
  void ExpectDeadContext(const std::string& name, const std::string& error) {
    const Recovery recovery = Survives(name, pb::CONTEXT_FAULT);
    EXPECT_CONTAINS(recovery.failed.fault().error(), error);
    EXPECT_EQ(recovery.restored.tier(), pb::DEVICE);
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
TEST_F(Injection, HangAlone) { Survives("hang", pb::HANG, "--hang-timeout 2"); }

TEST_F(Injection, ADeviceAssertThatDoesNotReturnCostsOneDiagnosticRerun) {
  ExpectFinished(Train("--inject device_assert@60", ""));
  const Journal journal = Events();
  EXPECT_EQ(journal.recoveries.at(0).failed.fault().kind(), pb::DEVICE_ASSERT);
  EXPECT_TRUE(journal.launches.at(1).diagnostic());
}

TEST_F(Gpu, AnErrorThatLeavesTheContextHealthyReachesTheCaller) {
  const Outcome outcome = Train("", "healthy_errors=30");
  ExpectFinished(outcome);
  EXPECT_CONTAINS(outcome.out, "the allocation gave 2: ");
  EXPECT_CONTAINS(outcome.out, "the launch gave ");
  EXPECT_TRUE(Events().recoveries.empty());
}

TEST_F(Gpu, AStandbyTakesOverAndIsReplaced) {
  ExpectFinished(Train("--standby", "fault=40 fault=80 await_standby step_us=10000 odd"), "odd");
  const Journal journal = Events();
  EXPECT_EQ(journal.recoveries.size(), 2U);
  for (const Recovery& recovery : journal.recoveries) {
    EXPECT_EQ(recovery.failed.fault().kind(), pb::CONTEXT_FAULT);
    EXPECT_TRUE(recovery.by_standby);
    EXPECT_EQ(recovery.restored.tier(), pb::DEVICE);
  }
}

TEST_F(Gpu, ACheckpointMovesToTheCpuAndBack) {
  ASSERT_EQ(Train("--stop-at-step 30", kAllEntries).exit_code, 75);
  const std::string on_cpu = std::string("cpu ") + kAllEntries;
  ASSERT_EQ(Train("--stop-at-step 60", on_cpu, {{"CUDA_VISIBLE_DEVICES", ""}}).exit_code, 75);
  EXPECT_EQ(Events().first_restore.id().step(), 30);
  EXPECT_FALSE(Events().first_restore.uses_gpu());

  ExpectFinished(Train("", kAllEntries), kAllEntries);
  EXPECT_EQ(Events().first_restore.id().step(), 60);
  EXPECT_TRUE(Events().first_restore.uses_gpu());
}

}  // namespace
}  // namespace relight::test
