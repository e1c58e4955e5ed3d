// With no room for a snapshot in GPU memory: the copy that overlaps the step, and the rescue.
#include <gmock/gmock.h>

#include "tests/support/training.h"

namespace relight::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr char kLarge[] = "gpu width=70000 before_update=1000 reaction=check --device-slots=0 ";

class Overlap : public SupervisorTest {
 protected:
  Overlap() : SupervisorTest(std::string(kLarge) + "--snapshot-every=1") {}
};

TEST_F(Overlap, AnEntryThatChangesBeforeTheUpdateIsCopiedFirst) {
  EXPECT_TRUE(HasUndisturbedBits(Run("buffer=10 lockstep gpu_fault=40"), "buffer=10"));
  EXPECT_GT(LastRestore().id().step(), 30);
  EXPECT_EQ(LastRestore().passed_over_size(), 0);
}

TEST_F(Overlap, ThatEntryIsFoundAlsoWhileOthersKeepGrowing) {
  const std::string settings = "buffer=0 moments=1 grow_every=1";
  EXPECT_TRUE(HasUndisturbedBits(Run(settings + " step_us=8000 gpu_fault=40"), settings));
  EXPECT_GT(LastRestore().id().step(), 30);
}

TEST_F(Overlap, ASnapshotThatMayBeTornIsNeverCommitted) {
  EXPECT_TRUE(HasUndisturbedBits(Run("buffer=10 lockstep gpu_fault=11"), "buffer=10"));
  EXPECT_LT(LastRestore().id().step(), 10);
  EXPECT_EQ(LastRestore().passed_over_size(), 0);
}

TEST_F(Overlap, AnEntryThatIsChangedAndPutBackStillReachesTheDiskWhole) {
  const Trained outcome = Run("swap --checkpoint-every=5 lockstep save=15 gpu_fault=40");
  EXPECT_TRUE(HasUndisturbedBits(outcome, "swap"));
  EXPECT_GT(LastRestore().id().step(), 20);
}

TEST_F(Overlap, SpansTheStepsOfAnAccumulation) {
  EXPECT_TRUE(HasUndisturbedBits(Run("accumulate=4 lockstep gpu_fault=42"), "accumulate=4"));
  EXPECT_GE(LastRestore().id().step(), 36);
  EXPECT_LT(LastRestore().id().step(), 40) << "it counts only from the next update on";
}

class Rescue : public SupervisorTest {
 protected:
  Rescue() : SupervisorTest(std::string(kLarge) + "--host-slots=0 --snapshot-every=1 lockstep") {}

  void ExpectRescued(int64_t step) const {
    EXPECT_TRUE(LastRestore().rescued());
    EXPECT_EQ(LastRestore().id().step(), step);
  }
};

TEST_F(Rescue, RedoesNoStepHoweverTheTrainerReacts) {
  for (const std::string reaction : {"check", "exit", "abort", "throw", "ignore"}) {
    const Training training(std::string(kLarge) +
                            "--host-slots=0 --snapshot-every=1 lockstep steps=20");
    EXPECT_TRUE(training.HasUndisturbedBits(training.Run("gpu_fault=12 reaction=" + reaction)));
    EXPECT_THAT(training.Restores(), ElementsAre("device@12")) << reaction;
  }
}

TEST_F(Rescue, KeepsAnEntryThatTheForwardPassHasChanged) {
  EXPECT_TRUE(HasUndisturbedBits(Run("buffer=0 gpu_fault=30"), "buffer=0"));
  ExpectRescued(30);
}

TEST_F(Rescue, GoesBackToTheLastUpdateOfAnAccumulation) {
  EXPECT_TRUE(HasUndisturbedBits(Run("accumulate=4 gpu_fault=30"), "accumulate=4"));
  ExpectRescued(28);
}

TEST_F(Rescue, AFaultInValidationCostsNoTraining) {
  EXPECT_TRUE(HasUndisturbedBits(Run("loop=epochs fault_validating=1"), "loop=epochs"));
  ExpectRescued(17);
}

TEST_F(Rescue, AWildWriteMakesTheNextTierServe) {
  const Trained outcome = Run("save=20 wild=30");
  EXPECT_TRUE(HasUndisturbedBits(outcome));
  EXPECT_THAT(outcome.err, HasSubstr("'weights' has changed since step 30 began"));
  EXPECT_THAT(Restores(), ElementsAre("disk@20"));
}

TEST_F(Rescue, ItsMemoryIsFreedAsTheSuccessorTakesIt) {
  const Trained outcome = Run("move_saved loop=epochs gpu_fault=23");
  EXPECT_TRUE(HasUndisturbedBits(outcome, "loop=epochs"));
  ExpectRescued(23);
  EXPECT_THAT(Printed(outcome.out, "pieces"), ElementsAre("0"));
}

TEST_F(Rescue, AnEpochThatChangesWhatWasMovedMakesTheNextTierServe) {
  const Trained outcome = Run("move_saved reweigh loop=epochs save=15 gpu_fault=23");
  EXPECT_TRUE(HasUndisturbedBits(outcome, "reweigh loop=epochs"));
  EXPECT_THAT(Restores(), ElementsAre("device@23", "disk@15"));
}

TEST_F(Rescue, GoesToDiskIfItDoesNotFitBesideTheSuccessor) {
  // Room for the trainer and the helper's context, and not for a second state.
  const Trained outcome =
      Run("width=500000 steps=20 gpu_fault=12", {{"FAKE_GPU_BYTES", "138000000"}});
  EXPECT_TRUE(HasUndisturbedBits(outcome, "width=500000 steps=20"));
  EXPECT_THAT(Restores(), ElementsAre("disk@12"));
}

TEST_F(Rescue, SaysSoIfTheGpuHasNoRoomForTheHelper) {
  const Trained outcome = Run("save=20 gpu_fault=30", {{"FAKE_GPU_BYTES", "100000000"}});
  EXPECT_TRUE(HasUndisturbedBits(outcome));
  EXPECT_THAT(outcome.err, HasSubstr("no rescue"));
  EXPECT_THAT(Restores(), ElementsAre("disk@20"));
}

TEST_F(Rescue, ItsStateIsOnDiskWhenTheRunGivesUp) {
  const Trained outcome = Run("--max-restarts=0 gpu_fault=30");
  EXPECT_NE(outcome.exit_code, 0);
  EXPECT_THAT(Checkpoints(), ElementsAre(30));
  EXPECT_TRUE(HasUndisturbedBits(Run()));
}

TEST_F(Rescue, AStepThatAlwaysFaultsLosesNoStepBeforeIt) {
  const Trained outcome = Run("--inject=illegal_address@30!");
  EXPECT_NE(outcome.exit_code, 0);
  EXPECT_THAT(outcome.err, Not(HasSubstr("cannot be rescued")));
  EXPECT_THAT(Checkpoints(), ElementsAre(30));
}

TEST(Cost, IsMeasuredAndRecorded) {
  const Training training("--checkpoint-every=20 --host-slots=0 host_us=1000");
  EXPECT_EXIT_CODE(training.Run(), 0);
  const pb::Event::Progress progress = training.Last(pb::Event::kProgress).progress();
  EXPECT_GT(progress.cost_seconds(), 0);
  EXPECT_GT(progress.trained_seconds(), progress.cost_seconds());
}

TEST(LargeState, IsReadOnceAndADamagedOneIsStillPassedOver) {
  const std::string settings = "gpu width=17000000 move_saved steps=3 --keep-every=1";
  const Training training(settings);
  EXPECT_NE(training.Run("--stop-at-step=2").exit_code, 0);
  FlipLastBit(training.CheckpointFile(2));
  EXPECT_TRUE(training.HasUndisturbedBits(training.Run()));
  EXPECT_THAT(training.Restores(), ElementsAre("disk@1"));
  EXPECT_EQ(training.Attempts(), 3U);
}

TEST(LargeState, ComesBackFromTheHost) {
  const Training training("gpu width=17000001 steps=4 reaction=check --device-slots=0");
  EXPECT_TRUE(training.HasUndisturbedBits(training.Run("save=2 gpu_fault=2")));
  EXPECT_THAT(training.Restores(), ElementsAre("host@2"));
}

}  // namespace
}  // namespace relight::test
