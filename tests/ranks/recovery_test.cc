// Faults and signals in a job of four ranks on one machine.
#include <csignal>
#include <random>
#include <thread>

#include "tests/ranks/job.h"

namespace relight::test {
namespace {

TEST(Blame, GoesToTheRankThatFaultedWhetherItsPeersFailOrWait) {
  for (const char* peers : {"", "patient"}) {
    const Job job(std::string("--snapshot-every=5 ") + peers);
    const Outcome outcome = job.Run("--inject=segv@12:0,kill@22:1,segv@32:2,kill@42");
    EXPECT_TRUE(job.HasUndisturbedBits(outcome));
    EXPECT_EQ(job.Faults(), (Words{"crash@12:0", "crash@22:1", "crash@32:2", "crash@42:3"}));
    EXPECT_EQ(job.Restores(), (Words{"host@10", "host@20", "host@30", "host@40"}));
    EXPECT_CONTAINS(outcome.err, "crash on rank 2 at step 32");
    EXPECT_CONTAINS(RunCommand({Built("bin/relight"), "status", job.dir()}).out, "rank 2");
  }
}

TEST(Faults, AUsersErrorIsPassedOnWithNoRestartAndItsStateIsSaved) {
  for (const char* peers : {"", "patient"}) {
    const Job job(std::string("--snapshot-every=5 ") + peers);
    const Outcome outcome = job.Run("exit=22:1");
    EXPECT_EQ(outcome.exit_code, 3) << outcome;
    EXPECT_EQ(job.Faults(), Words{"user_error@22:1"});
    EXPECT_EQ(job.Checkpoints(), Steps{20});
  }
}

TEST(Faults, AllRanksRepeatAnAuditedStepAndTheOneThatDiffersIsNamed) {
  const Job job;
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run("--audit=100 --inject=flip@22:2")));
  EXPECT_EQ(job.Faults(), Words{"corruption@22:2"});
  EXPECT_EQ(job.Attempts(), 1U);
}

TEST(Faults, AHangInOneRankEndsThemAll) {
  const Job job("--snapshot-every=5");
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run("--hang-timeout=1.5 --inject=hang@22:1")));
  EXPECT_EQ(job.Faults(), Words{"hang@22:1"});
  EXPECT_EQ(job.Restores(), Words{"host@20"});
}

TEST(Faults, ANanInOneRankRollsAllBackToItsLastFiniteState) {
  for (const char* backend : {"", "gpu"}) {
    const Job job(std::string("--snapshot-every=5 ") + backend);
    EXPECT_TRUE(job.HasUndisturbedBits(job.Run("--inject=nan@22:2")));
    ASSERT_EQ(job.Faults().size(), 1U);
    EXPECT_CONTAINS(job.Faults()[0], "non_finite@");
    EXPECT_CONTAINS(job.Faults()[0], ":2");
    EXPECT_EQ(job.Restores().size(), 1U);
  }
}

TEST(Faults, OneInsideASnapshotLeavesTheOneBefore) {
  const Job job("--snapshot-every=5 --host-slots=2");
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run("crash_in_snapshot=25:1")));
  EXPECT_EQ(job.Restores(), Words{"host@20"});
}

TEST(Faults, OneRanksDamagedSnapshotIsPassedOverByAll) {
  const Job job("--snapshot-every=5");
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run("damage_newest=25:2")));
  EXPECT_EQ(job.Restores(), Words{"host@20"});
}

TEST(Faults, WithAllOfOneRanksStateDamagedEveryRankStartsOverClean) {
  const Job job("--snapshot-every=5");
  const Outcome outcome = job.Run("damage_all=27:2");
  EXPECT_TRUE(job.HasUndisturbedBits(outcome));
  EXPECT_TRUE(job.Planted("damage_all", 2));
  EXPECT_EQ(job.Restores(), Words{});
}

TEST(Faults, OneAfterTheLoopRunsOnlyThatCodeAgain) {
  const Job job;
  const Outcome outcome = job.Run("crash_after=60:1");
  EXPECT_TRUE(job.HasUndisturbedBits(outcome));
  EXPECT_EQ(Printed(outcome.out, "restored"), Words(4, "60"));
}

TEST(Faults, OneInTheThirdRunRepeatsNoStepOfTheOthers) {
  const Job job("--snapshot-every=5 earlier=run,b");
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run("--inject=segv@22:1")));
  EXPECT_EQ(job.Restores(), Words{"disk@5"});
  EXPECT_EQ(job.Restores("b"), Words{"disk@5"});
  EXPECT_EQ(job.Faults("run/run-2"), Words{"crash@22:1"});
  EXPECT_EQ(job.Restores("run/run-2"), Words{"host@20"});
}

TEST(Faults, OneThatAlwaysReturnsIsRetriedFromOlderStateDiagnosedAndGivenUpOn) {
  const Job job("--snapshot-every=5");
  const Outcome outcome = job.Run("--inject=segv@27:1!");
  EXPECT_EQ(outcome.exit_code, 70) << outcome;
  EXPECT_EQ(job.Answers(), (std::vector{Failed::RESTART, Failed::RESTART_FROM_OLDER,
                                        Failed::DIAGNOSE, Failed::STOP}));
  ASSERT_GE(job.Restores().size(), 2U);
  EXPECT_EQ(job.Restores()[0], "host@25");
  EXPECT_LT(std::stoi(job.Restores()[1].substr(5)), 25);
  EXPECT_FALSE(job.Checkpoints().empty());
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run()));
}

TEST(Faults, EveryRankSkipsTheStepThatOneCannotDo) {
  const Job job("--snapshot-every=5 --skip-budget=1");
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run("--inject=segv@27:1!,kill@29:0"), "omit=27"));
}

TEST(Faults, KillsOfTheWholeTreeAtRandomMomentsLoseNothing) {
  std::mt19937_64 random(Seed());
  const Job job("steps=600 --checkpoint-every=6");
  for (int kills = 0; kills < 6; ++kills) {
    const Steps before = job.Checkpoints();
    Child child = job.Start("step_us=5000");
    ASSERT_TRUE(Eventually([&] { return child.Ended() || job.Checkpoints() != before; }));
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 40'000));
    child.SignalGroup(SIGKILL);
    ASSERT_EQ(child.Wait().exit_code, 128 + SIGKILL) << child.err();
  }
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run()));
  EXPECT_CONTAINS(job.Restores().back(), "disk@");
}

TEST(Schedule, RanksDoNotVoteAtEveryStep) {
  const Outcome outcome = Job("steps=2000").Run();
  EXPECT_LT(std::stoi(Printed(outcome.out, "collectives").at(0)), 1000) << outcome;
}

TEST(Schedule, TurnsThatOneRankSkipsStillLeaveACommonStep) {
  // One rank's slots are long held by its saves; or its GPU lags far behind its host.
  for (const char* cause : {"large=2 --host-slots=2 --checkpoint-every=2", "gpu slow=2 apart"}) {
    const Job job(std::string("--snapshot-every=1 steps=100 ") + cause);
    const Outcome outcome = job.Run("--inject=kill@30:0,kill@60:2,kill@90:3");
    EXPECT_TRUE(job.HasUndisturbedBits(outcome)) << cause;
    EXPECT_EQ(job.Restores().size(), 3U) << outcome;
  }
}

TEST(Loops, EpochsResumeInTheMiddleAndValidateOnce) {
  const Job job("loop=epochs --snapshot-every=2");
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run("--inject=kill@11:0,kill@21:2 crash_validating=4:1")));
  EXPECT_EQ(job.Restores().size(), 3U);
}

TEST(Loops, ABreakSavesItsStateAndTheLastWholeOne) {
  const Job job("break=33 --snapshot-every=5");
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run("--inject=kill@22:1")));
  EXPECT_EQ(job.Checkpoints(), (Steps{30, 34}));
}

TEST(Stops, ASignalToTheSupervisorStopsEveryRankAtOneStep) {
  const Job job("steps=3000");
  Child child = job.Start("step_us=5000 save=5:0");
  ASSERT_TRUE(Eventually([&] { return child.Ended() || !job.Checkpoints().empty(); }));
  child.Signal(SIGTERM);
  const Outcome stopped = child.Wait();
  EXPECT_EQ(stopped.exit_code, 75) << stopped;
  EXPECT_LACKS(stopped.out, "digest");
  EXPECT_EQ(job.Faults(), Words{});

  const std::string step = std::to_string(job.Checkpoints().back());
  const Outcome resumed = job.Run();
  EXPECT_EQ(Printed(resumed.out, "restored"), Words(4, step));
  EXPECT_TRUE(job.HasUndisturbedBits(resumed));
}

TEST(Stops, ASignalToOneRankStopsThemAll) {
  const Job job("--snapshot-every=5 patient");
  EXPECT_EQ(job.Run("signal=22:2").exit_code, 75);
  EXPECT_EQ(job.Checkpoints(), Steps{25});
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run()));
}

TEST(Stops, ARankThatNeverEndsItsStepStillLetsTheCommonSnapshotBeSaved) {
  for (const char* backend : {"", "gpu"}) {
    const Job job(std::string("--snapshot-every=40 --grace=0.4 patient ") + backend);
    Child child = job.Start("stall=45:1");
    ASSERT_TRUE(Eventually([&] { return child.Ended() || job.Planted("stall", 1); }));
    child.Signal(SIGTERM);
    EXPECT_EQ(child.Wait().exit_code, 75) << child.err();
    EXPECT_EQ(job.Checkpoints(), Steps{40}) << child.err();
    EXPECT_TRUE(job.HasUndisturbedBits(job.Run()));
  }
}

TEST(Tiers, EveryRankResumesFromGpuMemory) {
  for (const char* slots : {"", "--host-slots=0"}) {
    const Job job(std::string("gpu patient --snapshot-every=5 ") + slots);
    EXPECT_TRUE(job.HasUndisturbedBits(job.Run("--inject=illegal_address@22:1")));
    EXPECT_EQ(job.Faults(), Words{"context_fault@22:1"});
    ASSERT_EQ(job.Restores().size(), 1U);
    EXPECT_CONTAINS(job.Restores()[0], "device@");  // A busy slot may have skipped the last turn.
  }
}

TEST(Tiers, ARankWithoutRoomOnItsGpuResumesFromTheHostAtTheSameStep) {
  const Job job("gpu small_gpu=2 --snapshot-every=5 host_us=1000");
  const Outcome outcome = job.Run("--inject=illegal_address@42:1");
  EXPECT_TRUE(job.HasUndisturbedBits(outcome));
  EXPECT_CONTAINS(outcome.err, "no snapshot in GPU memory");
  EXPECT_EQ(job.Restores().size(), 1U) << outcome;
}

TEST(Tiers, WithoutSlotsTheRanksWriteCheckpointsThemselves) {
  const Job job("--host-slots=0 --keep-every=10");
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run("--inject=kill@25:1")));
  EXPECT_EQ(job.Restores(), Words{"disk@20"});
}

TEST(Tiers, OneSlotInEachRankNeverMixesSteps) {
  const Job job("--host-slots=1 --snapshot-every=5 --checkpoint-every=10");
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run("crash_in_snapshot=35:1")));
  EXPECT_EQ(job.Restores().size(), 1U);
}

TEST(Ranks, ComeFromSlurmsOrMpichsVariables) {
  for (const std::string launcher : {"slurm", "mpich"}) {
    const Job job("--snapshot-every=5");
    EXPECT_TRUE(job.HasUndisturbedBits(job.Run(launcher + " --inject=kill@22:1")));
    EXPECT_EQ(job.Faults(), Words{"crash@22:1"});
  }
}

}  // namespace
}  // namespace relight::test
