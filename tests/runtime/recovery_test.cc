// Faults with real processes and signals, on the CPU back end and on a stand-in for the driver.
#include <csignal>
#include <random>
#include <thread>

#include "absl/strings/str_cat.h"
#include "tests/support/training.h"

namespace relight::test {
namespace {

struct Backend {
  const char* name;
  const char* arguments;
  pb::Tier tier;  // That serves a restore.
};

void PrintTo(const Backend& backend, std::ostream* out) { *out << backend.arguments; }

constexpr Backend kBackends[] = {
    {"Cpu", "", pb::HOST},
    {"CpuOneSlot", "--host-slots=1 step_us=500", pb::HOST},
    {"Gpu", "gpu", pb::DEVICE},
    {"GpuOneBuffer", "gpu --device-slots=1", pb::DEVICE},
    {"GpuWithoutHostSlots", "gpu --host-slots=0", pb::DEVICE},
    {"GpuWithoutDeviceSlots", "gpu --device-slots=0", pb::HOST},
    {"GpuOverlapped", "gpu --device-slots=0 before_update=5 width=70000", pb::HOST},
    {"GpuWithoutSlots", "gpu --device-slots=0 --host-slots=0 --checkpoint-every=10", pb::DISK},
};

class Recovery : public ::testing::TestWithParam<Backend> {
 protected:
  bool on_gpu() const { return GetParam().arguments[0] == 'g'; }
  Training training_{absl::StrCat("--snapshot-every=1 ", GetParam().arguments)};
};

INSTANTIATE_TEST_SUITE_P(, Recovery, ::testing::ValuesIn(kBackends),
                         [](const auto& info) { return info.param.name; });

TEST_P(Recovery, EveryKindOfFaultEndsWithTheSameBits) {
  const Trained trained = training_.Run("steps=150 moments=100 frozen=3",
                                        {{"RELIGHT_INJECT",
                                          "illegal_address@21,illegal_instruction@41,"
                                          "misaligned_address@61,segv@81,kill@101,nan@121"}});
  ASSERT_EQ(trained.exit_code, 0) << trained;
  EXPECT_EQ(trained.digest, training_.Undisturbed("steps=150 moments=100 frozen=3"));

  const pb::FailureKind bad_access = on_gpu() ? pb::CONTEXT_FAULT : pb::CRASH;
  const std::vector<pb::FailureKind> kinds = {bad_access, bad_access, bad_access,
                                              pb::CRASH,  pb::KILLED, pb::NON_FINITE};
  const auto failures = training_.Events(pb::Event::kFailed);
  const auto restores = training_.Events(pb::Event::kRestored);
  ASSERT_EQ(failures.size(), kinds.size()) << trained;
  ASSERT_EQ(restores.size(), kinds.size() + 1) << trained;
  for (size_t i = 0; i < kinds.size(); ++i) {
    const int64_t step = 21 + 20 * i;
    const pb::Fault& fault = failures[i].failed().fault();
    EXPECT_EQ(fault.kind(), kinds[i]) << trained;
    EXPECT_TRUE(kinds[i] == pb::NON_FINITE ? fault.step() >= step : fault.step() == step)
        << trained;
    EXPECT_GT(restores[i + 1].restored().id().step(), 0) << trained;
    EXPECT_LE(restores[i + 1].restored().id().step(), step);
  }
  EXPECT_EQ(restores[1].restored().tier(), GetParam().tier) << trained;
  EXPECT_EQ(training_.Checkpoints().back(), 150);
}

TEST_P(Recovery, AStopSignalSavesTheStepThatItInterruptedAndTheCommandResumes) {
  const Trained stopped = training_.Run("signal=33");
  EXPECT_EQ(stopped.exit_code, 75) << stopped;
  EXPECT_LACKS(stopped.out, "after the loop");
  ASSERT_FALSE(training_.Checkpoints().empty());
  EXPECT_EQ(training_.Checkpoints().back(), 34);

  const Trained resumed = training_.Run();
  EXPECT_CONTAINS(resumed.out, "restored 34\n");
  EXPECT_EQ(resumed.digest, training_.Undisturbed());
}

TEST_P(Recovery, AFaultAfterTheLoopRunsOnlyThatCodeAgain) {
  const Trained trained = training_.Run("crash_after=60 chatty");
  EXPECT_CONTAINS(trained.out, "planted crash_after\nrestored 60\nafter the loop at 60\n");
  EXPECT_EQ(trained.digest, training_.Undisturbed()) << trained;
}

TEST_P(Recovery, KeepsEveryKthStepThroughAFaultRightBehindIt) {
  const Trained trained =
      training_.Run("--keep-every=15 --keep-last=1", {{"RELIGHT_INJECT", "kill@30"}});
  EXPECT_EQ(training_.Faults().size(), 1U) << trained;
  EXPECT_EQ(training_.Checkpoints(), (Steps{15, 30, 45, 60})) << trained;
}

TEST(Faults, AStepToKeepSurvivesAKillBetweenItsSnapshotAndItsSave) {
  for (const char* slots : {"", "--device-slots=0"}) {
    const Training training(
        absl::StrCat("gpu --snapshot-every=15 --keep-every=15 --keep-last=1 ", slots));
    const Trained trained = training.Run("", {{"FAKE_GPU_FAULT", "kill_at_commit"}});
    EXPECT_EQ(training.Faults().size(), 1U) << trained;
    EXPECT_CONTAINS(trained.out, "restored 15\n");
    EXPECT_EQ(training.Checkpoints(), (Steps{15, 30, 45, 60})) << trained;
  }
}

TEST(Faults, AStepToKeepSurvivesAWorkerThatAsksForItsSaveAfterATakeover) {
  const Training training("gpu --snapshot-every=15 --keep-every=15 --keep-last=1");
  const Trained trained =
      training.Run("--standby=true step_us=2000", {{"FAKE_GPU_FAULT", "fault_after_copy"}});
  EXPECT_EQ(training.Faults().size(), 1U) << trained;
  EXPECT_GT(training.Takeovers(), 0U);
  EXPECT_EQ(training.Checkpoints(), (Steps{15, 30, 45, 60})) << trained;
}

TEST(Faults, AStepToKeepIsSavedBeforeTheNewestWhenNoWorkerFollows) {
  const Training training("gpu --snapshot-every=1 --keep-every=2 --keep-last=1");
  const Trained trained = training.Run("--max-restarts=0", {{"FAKE_GPU_FAULT", "kill_after_copy"}});
  EXPECT_EQ(training.Faults().size(), 1U) << trained;
  EXPECT_EQ(training.Checkpoints(), (Steps{2, 3})) << trained;
}

TEST(Faults, AStepToKeepSurvivesAKillWhileItWaitsForTheOnlyHostSlot) {
  const Training training("gpu --host-slots=1 --snapshot-every=1 --keep-every=6 --keep-last=1");
  const Trained trained = training.Run("steps=12 delay=3", {{"FAKE_GPU_FAULT", "kill_at_wait"}});
  EXPECT_EQ(training.Faults().size(), 1U) << trained;
  EXPECT_CONTAINS(trained.out, "restored 6\n");
  EXPECT_EQ(training.Checkpoints(), (Steps{6, 12})) << trained;
}

TEST(Faults, AStepToKeepSurvivesAHostSlotThatCannotBePinned) {
  const Training training("gpu --snapshot-every=15 --keep-every=15 --keep-last=1");
  const Trained trained = training.Run("", {{"FAKE_GPU_FAULT", "cannot_pin"}});
  EXPECT_CONTAINS(trained.err, "cannot pin memory");
  EXPECT_EQ(training.Checkpoints(), (Steps{15, 30, 45, 60})) << trained;
}

TEST(Faults, AGpuWithoutStreamWritesCountsItsStepsAndCommitsItsCopies) {
  const Training training("gpu --snapshot-every=15 --keep-every=15 --keep-last=1");
  const Trained trained = training.Run(
      "", {{"FAKE_GPU_FAULT", "no_stream_writes"}, {"RELIGHT_INJECT", "illegal_address@50"}});
  EXPECT_CONTAINS(trained.err, "no stream writes");
  EXPECT_EQ(training.Faults(), Words{"context_fault@50"}) << trained;
  EXPECT_EQ(training.Checkpoints(), (Steps{15, 30, 45, 60})) << trained;
  EXPECT_EQ(trained.digest, training.Undisturbed(""));
}

TEST(Faults, ASaveOnDemandIsNotMetByThatOfAnOlderState) {
  const Training training("gpu --snapshot-every=15 --keep-every=15 --keep-last=9");
  const Trained trained = training.Run("delay=15 save=16", {{"FAKE_GPU_FAULT", "cannot_pin"}});
  EXPECT_CONTAINS(trained.err, "cannot pin memory");
  EXPECT_EQ(training.Checkpoints(), (Steps{15, 16, 30, 45, 60})) << trained;
}

TEST_P(Recovery, KeepsEveryStepThroughFaultsThatInterruptItsSaves) {
  const Trained trained = training_.Run(
      "steps=12 --keep-every=1 --standby=true",
      {{"RELIGHT_INJECT", "kill@2,illegal_address@4,segv@5,illegal_address@8,kill@11"}});
  EXPECT_EQ(training_.Faults().size(), 5U) << trained;
  EXPECT_EQ(training_.Checkpoints().size(), 12U) << trained;
  EXPECT_TRUE(training_.Events(pb::Event::kSaveFailed).empty());
  EXPECT_LACKS(trained.err, "could not");
}

TEST(Faults, TheThirdRunResumesFromTheDeviceBehindTwoThatAreFinished) {
  const Training training("gpu --snapshot-every=1 earlier=a,b");
  const Trained trained = training.Run("", {{"RELIGHT_INJECT", "illegal_address@20"}});
  EXPECT_EQ(training.Faults().size(), 1U) << trained;
  EXPECT_EQ(training.Restores("a"), Words{"disk@5"});
  EXPECT_EQ(training.Restores("b"), Words{"disk@5"});
  EXPECT_EQ(training.LastRestore().tier(), pb::DEVICE);
  EXPECT_EQ(trained.digest, training.Undisturbed());
}

TEST(Faults, StepsToKeepSurviveManyWithOneSlotInEachTier) {
  const Training training(
      "gpu --device-slots=1 --host-slots=1 --keep-every=10 --keep-last=1 --snapshot-every=1");
  const Trained trained =
      training.Run("", {{"RELIGHT_INJECT",
                         "kill@10,illegal_address@20,kill@21,kill@30,illegal_address@41,kill@50"}});
  EXPECT_EQ(training.Faults().size(), 6U) << trained;
  EXPECT_EQ(training.Checkpoints(), (Steps{10, 20, 30, 40, 50, 60})) << trained;
}

TEST(Faults, TwentyInOneRun) {
  for (const char* backend : {"", "gpu"}) {
    const Training training(absl::StrCat("steps=220 ", backend));
    std::string faults;
    for (int i = 1; i <= 20; ++i)
      absl::StrAppend(&faults, i % 2 ? "illegal_address@" : "kill@", 10 * i, ",");
    const Trained trained = training.Run("", {{"RELIGHT_INJECT", faults}});
    EXPECT_EQ(training.Faults().size(), 20U) << trained;
    EXPECT_EQ(trained.digest, training.Undisturbed());
  }
}

TEST(Faults, KillsOfTheWholeTreeAtRandomMomentsLoseNothing) {
  std::mt19937_64 random(Seed());
  for (const char* backend : {"", "gpu"}) {
    const Training training(absl::StrCat("steps=1500 moments=5 --checkpoint-every=7 ", backend));
    for (int kills = 0; kills < 12; ++kills) {
      const size_t restores = training.Events(pb::Event::kRestored).size();
      // Far too slow to finish, so that each kill hits a live run.
      Child child = training.Start("step_us=2000");
      if (kills % 3 != 0) {
        ASSERT_TRUE(Eventually([&] {
          return training.Events(pb::Event::kRestored).size() > restores;
        })) << child.err();
      }
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 80'000));
      if (kills == 11) {
        ASSERT_TRUE(Eventually([&] { return !training.Checkpoints().empty(); }));
      }
      child.SignalGroup(SIGKILL);
      ASSERT_EQ(child.Wait().exit_code, 128 + SIGKILL) << child.err();
    }
    const Trained trained = training.Run();
    EXPECT_EQ(trained.digest, training.Undisturbed()) << trained;
    EXPECT_EQ(training.LastRestore().tier(), pb::DISK);
  }
}

TEST(Faults, ADamagedSnapshotIsPassedOverForAnOlderOne) {
  const Training training("--snapshot-every=1");
  const Trained trained = training.Run("damage_newest=30");
  EXPECT_CONTAINS(training.LastRestore().passed_over().at(0), "step 30: 'weights'");
  EXPECT_EQ(training.Restores(), Words{"host@29"});
  EXPECT_EQ(trained.digest, training.Undisturbed());
}

TEST(Faults, DamagedGpuMemoryIsPassedOverForTheHostTier) {
  const Training training("gpu --snapshot-every=1 step_us=300 steps=200");
  const Trained trained = training.Run("damage_gpu=150");
  EXPECT_GT(training.LastRestore().passed_over_size(), 0);
  EXPECT_EQ(training.LastRestore().tier(), pb::HOST) << trained;
  EXPECT_EQ(trained.digest, training.Undisturbed());
}

TEST(Faults, WithEveryStateDamagedTheRunStartsOverInACleanProcess) {
  const Training training("--snapshot-every=1");
  const Trained trained = training.Run("damage_all=30");
  EXPECT_CONTAINS(trained.err, "passed over the host snapshot of step 30");
  EXPECT_LACKS(trained.out, "restored");
  EXPECT_EQ(trained.digest, training.Undisturbed()) << trained;
}

TEST(Faults, ADeadContextIsFoundWhateverTheTrainerDoesAboutIt) {
  const std::pair<const char*, const char*> reactions[] = {
      {"check", "sync() at a.cu:7"},      {"library", "gemm() at a.cu:8"}, {"exit", "exit()"},
      {"throw", "an uncaught exception"}, {"abort", "watchdog"},           {"ignore", "watchdog"}};
  const std::string undisturbed = Training("gpu").Undisturbed();
  for (const auto& [reaction, noticed_by] : reactions) {
    const Training training(absl::StrCat("gpu gpu_fault=20 reaction=", reaction));
    const Trained trained = training.Run();
    EXPECT_EQ(trained.digest, undisturbed) << trained;
    ASSERT_EQ(training.Faults().size(), 1U) << trained;
    const pb::Fault fault = training.LastFault();
    EXPECT_EQ(fault.step(), 20);
    EXPECT_EQ(fault.scope(), "forward/attention");
    // On a busy machine one of Relight's threads may be first, or too late for an abort.
    if (fault.kind() == pb::CRASH && reaction == std::string("abort")) continue;
    EXPECT_EQ(fault.kind(), pb::CONTEXT_FAULT) << trained;
    EXPECT_TRUE(Contains(fault.noticed_by(), noticed_by) ||
                Contains(fault.noticed_by(), "watchdog") ||
                Contains(fault.noticed_by(), "Relight's"));
  }
}

TEST(Faults, OneThatAlwaysReturnsIsRetriedFromOlderStateAndThenEndsTheRun) {
  for (const char* backend : {"", "gpu"}) {
    const Training training(absl::StrCat("--snapshot-every=1 ", backend));
    const Trained trained = training.Run("", {{"RELIGHT_INJECT", "illegal_address@25!"}});
    EXPECT_EQ(trained.exit_code, 70) << trained;
    const auto restores = training.Events(pb::Event::kRestored);
    ASSERT_GE(restores.size(), 4U) << trained;
    EXPECT_LT(restores[2].restored().id().step(), restores[1].restored().id().step()) << trained;
    EXPECT_FALSE(training.Checkpoints().empty());
    EXPECT_EQ(training.Run().digest, training.Undisturbed());
  }
}

TEST(Faults, ARollbackIsOnlyForTheRunThatFailed) {
  const Training training("--snapshot-every=1 --checkpoint-every=2 earlier=a");
  const Trained trained = training.Run("", {{"RELIGHT_INJECT", "illegal_address@25,segv@25"}});
  const auto restores = training.Events(pb::Event::kRestored);
  ASSERT_EQ(restores.size(), 3U) << trained;
  EXPECT_LT(restores[2].restored().id().step(), restores[1].restored().id().step()) << trained;
  EXPECT_EQ(training.Restores("a"), (Words{"disk@5", "disk@5"}));
}

TEST(Faults, ASkippedStepStaysSkipped) {
  const Training training("--snapshot-every=5 --skip-budget=1 chatty");
  const Trained trained = training.Run("", {{"RELIGHT_INJECT", "segv@27!,kill@29"}});
  EXPECT_EQ(trained.exit_code, 0) << trained;
  EXPECT_CONTAINS(trained.out,
                  "step 26\nstep 28\nrestored 25\nstep 25\nstep 26\nstep 28\nstep 29\n");
}

TEST(Faults, AStandbyWaitsInTheFirstRunAndGoesOnToTheOneThatFailed) {
  const Training training("steps=400 gpu earlier=a");
  const Trained trained =
      training.Run("--standby=true step_us=2000", {{"RELIGHT_INJECT", "illegal_address@300"}});
  EXPECT_EQ(training.Faults().size(), 1U) << trained;
  EXPECT_EQ(training.Restores("a"), Words{"disk@5"});
  EXPECT_TRUE(training.Events(pb::Event::kLaunched, "a").back().launched().from_standby());
  EXPECT_LE(training.LastRestore().tier(), pb::HOST);
  EXPECT_EQ(trained.digest, training.Undisturbed()) << trained;
}

TEST(Faults, AStandbyTakesOverAndItsRehearsalLeavesNoTrace) {
  for (const char* backend : {"", "gpu"}) {
    const Training training(absl::StrCat("steps=400 ", backend));
    const Trained trained = training.Run("--standby=true step_us=2000",
                                         {{"RELIGHT_INJECT", "illegal_address@150,kill@300"}});
    EXPECT_EQ(training.Faults().size(), 2U) << trained;
    EXPECT_GT(training.Takeovers(), 0U);
    EXPECT_EQ(trained.digest, training.Undisturbed()) << trained;
  }
}

TEST(Faults, AStepThatNeverEndsStillSavesTheStateThatOnlyTheGpuHolds) {
  const Training training("gpu --snapshot-every=10 --grace=0.3");
  Child child = training.Start("stall=45");
  ASSERT_TRUE(child.WaitForOutput("stalled"));
  child.Signal(SIGTERM);
  EXPECT_EQ(child.Wait().exit_code, 75) << child.err();
  EXPECT_EQ(training.Checkpoints(), Steps{40}) << child.err();
  EXPECT_EQ(training.Run().digest, training.Undisturbed());
}

TEST(Memory, WithoutRoomOnTheGpuOneLineSaysSoAndTheHostServes) {
  const Training training("gpu");
  const Trained trained =
      training.Run("", {{"FAKE_GPU_BYTES", "100000000"}, {"RELIGHT_INJECT", "kill@40"}});
  EXPECT_CONTAINS(trained.err, "no snapshot in GPU memory");
  EXPECT_EQ(training.LastRestore().tier(), pb::HOST) << trained;
  EXPECT_EQ(trained.digest, training.Undisturbed());
}

TEST(Memory, ATrainerWhosePeakComesLateGetsOurBuffers) {
  // It fits with 1 MB to spare, and each buffer takes 2 MB.
  const Training training("gpu width=500000 steps=12");
  const Trained trained =
      training.Run("allocate=8 allocate_bytes=596500000", {{"FAKE_GPU_BYTES", "600000000"}});
  ASSERT_EQ(training.Faults().size(), 1U) << trained;
  EXPECT_EQ(training.LastFault().kind(), pb::DEVICE_OOM);
  EXPECT_GT(training.LastRestore().id().step(), 0);
  EXPECT_EQ(trained.digest, training.Undisturbed()) << trained;
}

TEST(Memory, LargeSlotsArePreparedBesideTraining) {
  for (const char* backend : {"", "gpu", "gpu --device-slots=0"}) {
    const Training training(absl::StrCat("width=4300000 steps=10 --keep-every=4 ", backend));
    const Trained trained = training.Run("", {{"RELIGHT_INJECT", "illegal_address@6"}});
    EXPECT_GE(training.LastRestore().id().step(), 4) << trained;
    EXPECT_EQ(training.Checkpoints(), (Steps{4, 8, 10})) << trained;
    EXPECT_EQ(trained.digest, training.Undisturbed());
  }
}

TEST(Memory, AForkedChildInheritsNothingOfOurs) {
  for (const char* backend : {"", "gpu"}) {
    const Training training(backend);
    const Trained trained = training.Run("fork=20");
    EXPECT_CONTAINS(trained.out, "child inherits 0\n");
    EXPECT_EQ(trained.digest, training.Undisturbed()) << trained;
  }
}

}  // namespace
}  // namespace relight::test
