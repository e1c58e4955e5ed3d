// The state reaches where the user asked.
#include <csignal>
#include <filesystem>

#include "checkpoint/format/record.h"
#include "proto/manifest/manifest.pb.h"
#include "tests/support/training.h"

namespace relight::test {
namespace {

// From now on, `folder` takes no more bytes.
Environment Fill(const std::string& folder, Environment more) {
  WriteFile(folder + ".full", "");
  more.insert({{"LD_PRELOAD", Built("tests/soak/full_disk.so")}, {"FULL_DISK", folder}});
  return more;
}

TEST(Mirror, ThatLacksTheFinalStateExits74AndTheSameCommandCatchesUp) {
  for (const char* supervision : {"", "alone"}) {
    const Training training(supervision);
    const std::string mirror = training.Beside("mirror");
    const Environment mirrored = {{"RELIGHT_MIRROR", mirror}};
    ASSERT_EQ(training.Run("steps=30", mirrored).exit_code, 0);
    const Trained behind = training.Run("", Fill(mirror, mirrored));
    EXPECT_EQ(behind.exit_code, 74) << behind;
    EXPECT_CONTAINS(behind.err, "No space left");
    EXPECT_EQ(CheckpointsIn(mirror), Steps{30});

    EXPECT_EQ(training.Run("", mirrored).exit_code, 0);
    EXPECT_EQ(CheckpointsIn(mirror), (Steps{30, 60}));
  }
}

TEST(FullDisk, CostsOlderCheckpointsButNoKeptOneAndThenTheMirrorServes) {
  for (const char* supervision : {"", "alone"}) {
    const Training training(std::string("--keep-last=9 ") + supervision);
    const Environment mirrored = {{"RELIGHT_MIRROR", training.Beside("mirror")}};
    ASSERT_EQ(training.Run("steps=20 --keep-every=20", mirrored).exit_code, 0);
    for (const char* steps : {"steps=25", "steps=30"}) training.Run(steps, mirrored);
    ASSERT_EQ(training.Checkpoints(), (Steps{20, 25, 30}));

    const Trained trained = training.Run("", Fill(training.dir(), mirrored));
    EXPECT_EQ(trained.exit_code, 0) << trained;
    EXPECT_EQ(training.Checkpoints(), (Steps{20, 30}));
    EXPECT_EQ(CheckpointsIn(training.Beside("mirror")).back(), 60);
    EXPECT_EQ(training.Run("chatty", mirrored).exit_code, 65);  // The mirror knows of the end.
    const Trained again = training.Run("", mirrored);
    EXPECT_CONTAINS(again.out, "restored 60\n");
    EXPECT_EQ(again.digest, training.Undisturbed());
  }
}

TEST(Stop, WritesTheNewestSnapshotBeforeItWaitsForTheStep) {
  const Training training("stall=30 --snapshot-every=1");
  Child child = training.Start("", {{"RELIGHT_GRACE", "10h"}});
  ASSERT_TRUE(child.WaitForOutput("stalled"));
  child.Signal(SIGTERM);
  EXPECT_TRUE(Eventually([&] { return training.Checkpoints() == Steps{30}; })) << child.err();
  EXPECT_FALSE(child.Ended());
}

TEST(Lock, AnotherMachineMayCreateItsFileAtTheSameMoment) {
  const Training training("");
  const Outcome outcome =
      training.Start("", {{"LD_PRELOAD", Built("tests/safety/bad_mount.so")}, {"RIVAL", "1"}})
          .Wait();
  EXPECT_CONTAINS(outcome.err, "a rival came first");
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
}

TEST(Lock, ARunWithNoSupervisorStopsSavingOnceItHasLostIt) {
  const Training training("alone chatty steps=100000000 step_us=1000 --checkpoint-every=50");
  Child child =
      training.Start("", {{"LD_PRELOAD", Built("tests/safety/bad_mount.so")}, {"NO_LOCKS", "1"}});
  ASSERT_TRUE(child.WaitForOutput("step 51\n"));
  pb::LockHolder other;
  other.set_format_version(kFormatVersion);
  other.set_host("the-other-machine");
  // Again and again, since a heartbeat that is under way overwrites it.
  ASSERT_TRUE(Eventually([&] {
    WriteFile(training.dir() + "/lock.pb", EncodeRecord(other));
    return child.Ended();
  }));
  const Outcome outcome = child.Wait();
  EXPECT_EQ(outcome.exit_code, 64);
  EXPECT_CONTAINS(outcome.err, "the-other-machine");
}

}  // namespace
}  // namespace relight::test
