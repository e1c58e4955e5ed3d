// The checkpoints of a job of several ranks.
#include <cstdio>

#include "tests/ranks/job.h"

namespace relight::test {
namespace {

// A step that is kept for good is never skipped, so these are sure to be on disk.
constexpr char kUpTo30[] = "--keep-every=10 --stop-at-step=30";

Outcome Relight(const std::string& verb, const std::string& path) {
  return RunCommand({Built("bin/relight"), verb, path});
}

TEST(Checkpoints, HoldReplicatedBytesOnce) {
  const Job job("width=100000 steps=4");
  ASSERT_EQ(job.Run().exit_code, 0);
  EXPECT_GT(ReadFile(job.CheckpointFile(4, "rank-0.safetensors")).size(), 400'000U);
  for (const char* name : {"rank-1.safetensors", "rank-2.safetensors", "rank-3.safetensors"}) {
    EXPECT_LT(ReadFile(job.CheckpointFile(4, name)).size(), 10'000U) << name;
  }
}

TEST(Checkpoints, LeaveOutWhatIsReplicatedAndFrozenUntilItChanges) {
  const Job job("width=100000 frozen=3 fill_once layers=1 layer_width=8 thawing=1 thaw_from=35");
  const std::string mirror = "--mirror=" + job.Beside("mirror");
  ASSERT_EQ(job.Run(mirror + " --stop-at-step=30").exit_code, 75);
  EXPECT_LT(ReadFile(job.CheckpointFile(30, "rank-0.safetensors")).size(), 500'000U);
  ASSERT_EQ(std::rename(job.dir().c_str(), job.Beside("lost").c_str()), 0);
  const Outcome outcome = job.Run(mirror + " --snapshot-every=5 --inject=kill@38:1,kill@48:2");
  EXPECT_TRUE(job.HasUndisturbedBits(outcome));
  EXPECT_EQ(job.Restores(), (Words{"mirror@30", "host@35", "host@45"}));
  EXPECT_LACKS(outcome.err, "tracked as replicated");
  EXPECT_LT(ReadFile(job.CheckpointFile(60, "rank-0.safetensors")).size(), 500'000U);
}

TEST(Checkpoints, OneWithAMissingPartNeverCounts) {
  for (const char* name : {"rank-2.safetensors", "rank-3.pb"}) {
    const Job job;
    ASSERT_EQ(job.Run(kUpTo30).exit_code, 75);
    ASSERT_EQ(std::remove(job.CheckpointFile(30, name).c_str()), 0);
    EXPECT_EQ(Relight("verify", job.dir()).exit_code, 65) << name;
    EXPECT_CONTAINS(Relight("status", job.dir()).out, "10, 20\n");
    EXPECT_TRUE(job.HasUndisturbedBits(job.Run()));
    EXPECT_EQ(job.Restores(), Words{"disk@20"});
  }
}

TEST(Checkpoints, APartFromAnotherStepNeverCounts) {
  const Job job;
  ASSERT_EQ(job.Run(kUpTo30).exit_code, 75);
  for (const char* name : {"rank-2.safetensors", "rank-2.pb"}) {
    WriteFile(job.CheckpointFile(30, name), ReadFile(job.CheckpointFile(20, name)));
  }
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run()));
  EXPECT_EQ(job.Restores(), Words{"disk@20"});
}

TEST(Checkpoints, RetentionKeepsTheLastWholeOne) {
  const Job job;
  ASSERT_EQ(job.Run(kUpTo30).exit_code, 75);
  ASSERT_EQ(std::remove(job.CheckpointFile(30, "rank-2.safetensors").c_str()), 0);
  // The damaged one is the newest, and must not be what --keep-last counts.
  ASSERT_EQ(job.Run("--keep-last=1 --stop-at-step=24").exit_code, 75);
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run()));
  EXPECT_EQ(job.Restores(), (Words{"disk@20", "disk@24"}));
}

TEST(Checkpoints, WithNoWholeOneTheRunIsRefused) {
  const Job job;
  ASSERT_EQ(job.Run("--stop-at-step=30").exit_code, 75);
  FlipLastBit(job.CheckpointFile(30, "rank-2.safetensors"));
  const Outcome outcome = job.Run("patient");
  EXPECT_EQ(outcome.exit_code, 65) << outcome;
  EXPECT_CONTAINS(outcome.err, "rank-2.safetensors");
  EXPECT_EQ(job.Checkpoints(), Steps{30});
}

TEST(Checkpoints, VerifyReadsEveryRanksPartAndInspectListsTheEntries) {
  const Job job;
  ASSERT_EQ(job.Run().exit_code, 0);
  EXPECT_EQ(Relight("verify", job.dir()).exit_code, 0);
  const Outcome inspected = Relight("inspect", job.dir());
  EXPECT_CONTAINS(inspected.out, "weights");
  EXPECT_CONTAINS(inspected.out, "ranks");

  FlipLastBit(job.CheckpointFile(60, "rank-3.safetensors"));
  const Outcome verified = Relight("verify", job.dir());
  EXPECT_EQ(verified.exit_code, 65);
  EXPECT_CONTAINS(verified.err, "rank-3.safetensors");
}

TEST(Checkpoints, OneRanksSaveMakesOneAtTheNextVote) {
  const Job job("--snapshot-every=5 save=22:2");
  ASSERT_EQ(job.Run().exit_code, 0);
  EXPECT_EQ(job.Checkpoints(), (Steps{25, 60}));
}

TEST(Checkpoints, KeepEveryHoldsThroughAFaultRightBehindTheStep) {
  for (const char* backend : {"", "gpu"}) {
    const Job job(std::string("--keep-every=15 --keep-last=1 ") + backend);
    EXPECT_TRUE(job.HasUndisturbedBits(job.Run("--inject=kill@30:1")));
    EXPECT_EQ(job.Faults().size(), 1U);
    EXPECT_EQ(job.Checkpoints(), (Steps{15, 30, 45, 60})) << backend;
  }
}

TEST(Checkpoints, AStepToKeepIsSavedBeforeTheNewestWhenNoJobFollows) {
  const Job job("gpu --snapshot-every=1 --keep-every=2 --keep-last=1 --max-restarts=0");
  const Outcome outcome = job.Run("", {{"FAKE_GPU_FAULT", "kill_after_copy"}});
  EXPECT_EQ(job.Faults().size(), 1U) << outcome;
  // A rank may have skipped its turn at step 3.
  EXPECT_TRUE(job.Checkpoints() == (Steps{2, 3}) || job.Checkpoints() == Steps{2}) << outcome;
}

TEST(Checkpoints, KeepBestHoldsTheStateThatWasMeasured) {
  const Job job("--keep-best=loss:min --keep-last=1 best=30");
  ASSERT_EQ(job.Run().exit_code, 0);
  EXPECT_EQ(job.Checkpoints(), (Steps{30, 60}));
}

TEST(Resuming, AFinishedRunDoesNoStepsAndMoreStepsContinueIt) {
  const Job job;
  ASSERT_EQ(job.Run().exit_code, 0);
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run()));
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run("steps=80"), "steps=80"));
  EXPECT_EQ(job.Restores(), Words(2, "disk@60"));
}

TEST(Resuming, FreshStartsEveryRankOverAndOnlyOnce) {
  const Job job("--snapshot-every=5");
  ASSERT_EQ(job.Run("omit=3").exit_code, 0);
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run("--fresh --inject=kill@22:1")));
  EXPECT_EQ(job.Restores(), Words{"host@20"});
  EXPECT_EQ(Relight("verify", job.dir() + "/set-aside/1").exit_code, 0);
}

TEST(Resuming, FromAChosenStepAbandonsWhatCameLater) {
  const Job job("--keep-every=10 --snapshot-every=5");
  ASSERT_EQ(job.Run("omit=33").exit_code, 0);
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run("--resume-step=20 --inject=kill@27:1")));
  EXPECT_EQ(job.Restores(), (Words{"disk@20", "host@25"}));
}

TEST(Resuming, AWipedDirectoryComesBackFromTheMirror) {
  const Job job;
  const std::string mirror = "--mirror=" + job.Beside("mirror");
  ASSERT_EQ(job.Run(mirror + " --stop-at-step=30").exit_code, 75);
  ASSERT_EQ(std::rename(job.dir().c_str(), job.Beside("lost").c_str()), 0);
  const Outcome outcome = job.Run(mirror);
  EXPECT_TRUE(job.HasUndisturbedBits(outcome));
  EXPECT_EQ(Printed(outcome.out, "restored"), Words(4, "30"));
  EXPECT_EQ(Relight("verify", job.Beside("mirror")).exit_code, 0);
}

TEST(Resuming, TheMirrorStandsInForOneRanksDamagedPart) {
  const Job job;
  const std::string mirror = "--mirror=" + job.Beside("mirror");
  ASSERT_EQ(job.Run(mirror + " --stop-at-step=30").exit_code, 75);
  FlipLastBit(job.CheckpointFile(30, "rank-2.safetensors"));
  const Outcome outcome = job.Run(mirror);
  EXPECT_TRUE(job.HasUndisturbedBits(outcome));
  EXPECT_EQ(Printed(outcome.out, "restored"), Words(4, "30"));
}

}  // namespace
}  // namespace relight::test
