// A job that resumes with another number of ranks.
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <set>

#include "tests/ranks/job.h"

namespace relight::test {
namespace {

Outcome Relight(const Job& job, const Words& words) {
  return job.Execute(With({Built("bin/relight")}, words));
}

Outcome RunUpTo(const Job& job, int step, int ranks, const std::string& more = "") {
  return job.Run("--stop-at-step=" + std::to_string(step) + " ranks=" + std::to_string(ranks) +
                 " " + more);
}

std::vector<std::string> FrozenSets(const std::string& root) {
  std::vector<std::string> paths;
  for (const auto& set : std::filesystem::directory_iterator(root + "/frozen")) {
    paths.push_back(set.path());
  }
  return paths;
}

size_t Distinct(const Words& words) { return std::set(words.begin(), words.end()).size(); }

TEST(OtherSizes, LoadReplicatedStateAndTakeTheOldRanksInTurn) {
  for (const int ranks : {1, 2, 6}) {
    const Job job("unsharded");
    const Words before = Printed(job.Run().out, "digest");
    ASSERT_EQ(before.size(), 4U);
    const std::string size = "ranks=" + std::to_string(ranks);
    const Outcome loaded = job.Run(size + " --allow-changes=1");
    EXPECT_EQ(Printed(loaded.out, "restored"), Words(ranks, "60")) << loaded;
    const Words after = Printed(loaded.out, "digest");
    // A new rank's engine is seeded anew.
    for (int rank = 0; rank < ranks; ++rank)
      EXPECT_EQ(after.at(rank) == before[rank % 4], rank < 4);
    EXPECT_EQ(job.Run(size + " steps=80 --inject=kill@70").exit_code, 0);
    EXPECT_EQ(Relight(job, {"verify", "run"}).exit_code, 0);
  }
}

TEST(OtherSizes, ALoneProcessHandsOnAllButShards) {
  const Job job;
  ASSERT_EQ(job.Run("ranks=1 --stop-at-step=30").exit_code, 75);
  const Outcome refused = job.Run();
  EXPECT_EQ(refused.exit_code, 65) << refused;
  EXPECT_CONTAINS(refused.err, "saved by 1 rank, but this job has 4");
  EXPECT_EQ(Printed(job.Run("unsharded").out, "restored"), Words(4, "30"));
}

TEST(OtherSizes, RefuseShardsWithNoPlaceAndNameBothSizes) {
  const Job job("patient");
  ASSERT_EQ(job.Run("--stop-at-step=30").exit_code, 75);
  for (const int ranks : {1, 3, 6}) {
    const Outcome outcome = job.Run("ranks=" + std::to_string(ranks));
    EXPECT_EQ(outcome.exit_code, 65) << outcome;
    EXPECT_CONTAINS(outcome.err, "4 ranks");
    EXPECT_CONTAINS(outcome.err, "has " + std::to_string(ranks));
  }
  EXPECT_TRUE(job.HasUndisturbedBits(job.Run()));
}

TEST(OtherSizes, LoadShardsWithAPlaceAndGiveEachRankItsOwnRandomStream) {
  for (const char* backend : {"", "gpu"}) {
    const Job job(std::string("unsharded ") + backend);
    int step = 5;
    ASSERT_EQ(RunUpTo(job, step, 4, "table=rows").exit_code, 75);
    for (const auto& [ranks, cut] : {std::pair(2, "rows"),
                                     {5, "rows"},
                                     {4, "columns"},
                                     {4, "rows"},
                                     {1, "rows"},
                                     {3, "columns"}}) {
      const Outcome outcome = RunUpTo(job, step += 5, ranks, std::string("table=") + cut);
      ASSERT_EQ(outcome.exit_code, 75) << outcome;
      EXPECT_EQ(Printed(outcome.out, "wrong"), Words(ranks, "0")) << outcome;
      EXPECT_EQ(Distinct(Printed(outcome.out, "own_draw")), ranks) << outcome;
      EXPECT_EQ(Distinct(Printed(outcome.out, "common_draw")), 1U) << outcome;
    }
    ASSERT_EQ(Relight(job, {"export", "run", "whole", "--select=table"}).exit_code, 0);
    std::vector<int64_t> cells(21);
    std::iota(cells.begin(), cells.end(), step);
    const std::string whole = ReadFile(job.Beside("whole"));
    EXPECT_CONTAINS(whole, "[7,3]");
    EXPECT_EQ(std::memcmp(&whole.at(whole.size() - 168), cells.data(), 168), 0);
  }
}

TEST(OtherSizes, GoBackTogetherFromDamageInAnyPartOrTakeTheMirrorsCopy) {
  for (const bool mirrored : {false, true}) {
    const Job job("unsharded table=rows --keep-every=10");
    const std::string mirror = mirrored ? "--mirror=" + job.Beside("mirror") : "";
    ASSERT_EQ(RunUpTo(job, 20, 4, mirror).exit_code, 75);
    FlipLastBit(job.CheckpointFile(20, "rank-3.safetensors"));
    const Outcome outcome = RunUpTo(job, 25, 3, mirror);
    EXPECT_EQ(Printed(outcome.out, "wrong"), Words(3, "0")) << outcome;
    EXPECT_EQ(job.Restores(), Words{mirrored ? "mirror@20" : "disk@10"});
  }
}

TEST(OtherSizes, RefuseAGapAndAnotherWhole) {
  const Job job("unsharded patient table=rows");
  ASSERT_EQ(RunUpTo(job, 5, 2, "table_rows=8 table_gap").exit_code, 75);
  for (const auto& [rows, words] :
       {std::pair("table_rows=8", "lack elements"), {"table_rows=12", "of [12,3]"}}) {
    const Outcome outcome = RunUpTo(job, 10, 4, rows);
    EXPECT_EQ(outcome.exit_code, 65) << outcome;
    EXPECT_CONTAINS(outcome.err, words);
  }
  EXPECT_NE(Relight(job, {"export", "run", "whole", "--select=table"}).exit_code, 0);
}

TEST(FrozenShards, AreWrittenOnceAndMirroredAndVerifiedAndPruned) {
  const Job job("unsharded table=rows table_rows=40000 --keep-last=1 --snapshot-every=5");
  const std::string mirror = "--mirror=" + job.Beside("mirror");
  ASSERT_EQ(RunUpTo(job, 20, 4, mirror + " --inject=kill@12:1").exit_code, 75);
  EXPECT_EQ(job.Restores(), Words{"host@10"});
  EXPECT_LT(ReadFile(job.CheckpointFile(20, "rank-2.safetensors")).size(), 260'000U);
  EXPECT_EQ(FrozenSets(job.dir()).size(), 4U);
  for (const std::string& set : FrozenSets(job.dir())) {
    FlipLastBit(set + "/rank-0.safetensors");
    EXPECT_EQ(Relight(job, {"verify", "run"}).exit_code, 65) << set;
    FlipLastBit(set + "/rank-0.safetensors");
  }

  ASSERT_EQ(std::rename(job.dir().c_str(), job.Beside("lost").c_str()), 0);
  EXPECT_EQ(Printed(RunUpTo(job, 30, 4, mirror).out, "wrong"), Words(4, "0"));
  EXPECT_EQ(Printed(RunUpTo(job, 40, 2, mirror).out, "wrong"), Words(2, "0"));
  EXPECT_EQ(FrozenSets(job.dir()).size(), 2U);
  EXPECT_EQ(Relight(job, {"verify", "mirror"}).exit_code, 0);
}

}  // namespace
}  // namespace relight::test
