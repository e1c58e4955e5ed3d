#include <cmath>

#include "absl/time/clock.h"
#include "base/error.h"
#include "checkpoint/store/parts.h"
#include "tests/checkpoint/support/memory_file_system.h"
#include "tests/checkpoint/support/run.h"

namespace relight::test {
namespace {

class OneRun : public ::testing::Test, protected MemoryFileSystem {
 protected:
  static std::string Path(int step, const std::string& rest = "") {
    return "/run/checkpoints/step-00000000" + std::to_string(step) + rest;
  }
  void Damage(int step) { Bytes(Path(step, "/rank-0.safetensors")).back() ^= 1; }
  void AdvanceWithMetric(int step, double loss) {
    Sample sample = SmallSample(Id(step));
    (*sample.state.mutable_metrics())["val:loss"] = loss;
    run_.SaveAndPrune(sample);
  }
  void AdvanceWithFrozen(int step, uint64_t frozen_id) {
    Sample frozen = SmallSample(Id(static_cast<int64_t>(frozen_id)));
    if (!run_.store.HasFrozen(frozen_id)) {
      Must(run_.store.SaveFrozen(frozen_id, frozen.state, frozen));
    }
    Sample sample = SmallSample(Id(step));
    sample.state.set_frozen_id(frozen_id);
    run_.SaveAndPrune(sample);
  }

  RunDir run_{*this, "/run"};
};

using Resuming = OneRun;
using Retention = OneRun;
using Lineage = OneRun;
using Frozen = OneRun;
using Fresh = OneRun;

TEST_F(Resuming, ANewRunStartsFromNothing) {
  EXPECT_EQ(run_.ResumedStep(), -1);
  EXPECT_FALSE(Must(HasState(*this, "/run", "")));
  EXPECT_EQ(Must(ReadHistory(*this, "/run", "")).run_id(), run_.history.run_id());
  EXPECT_EQ(Must(ReadHistory(*this, "/nowhere", "")).run_id(), "");
}

TEST_F(Resuming, TakesTheNewestThatVerifiesAndSaysWhatItPassedOver) {
  run_.options.set_keep_last(9);
  for (int step = 1; step <= 5; ++step) run_.Advance(step);
  Damage(5);
  Must(Remove(Path(4, "/manifest.pb")));
  Must(Remove(Path(3, "/rank-0.safetensors")));
  const Resumed resumed = Must(run_.Resume());
  EXPECT_EQ(resumed.path, Path(2));
  ASSERT_EQ(resumed.passed_over.size(), 3);
  EXPECT_CONTAINS(resumed.passed_over[0], Path(5, "/rank-0.safetensors: 'loader' is damaged"));
  EXPECT_CONTAINS(resumed.passed_over[1], Path(4, "/manifest.pb"));
  EXPECT_CONTAINS(resumed.passed_over[2], Path(3, "/rank-0.safetensors"));
}

TEST_F(Resuming, NeverStartsOverSilently) {
  run_.Advance(1);
  Damage(1);
  EXPECT_EQ(ErrorKindOf(run_.Resume().status()), ErrorKind::kNoGoodState);
  EXPECT_CONTAINS(run_.Resume().status().message(), "'loader' is damaged");
  Must(Remove(Path(1, "/manifest.pb")));
  Must(Remove(Path(1, "/rank-0.safetensors")));
  EXPECT_EQ(ErrorKindOf(RunDir(*this, "/run").Resume().status()), ErrorKind::kNoGoodState);
  EXPECT_TRUE(Must(HasState(*this, "/run", "")));
}

TEST_F(Resuming, AMismatchEndsTheSearch) {
  run_.Advance(1);
  run_.Advance(2);
  int tried = 0;
  const auto resumed = Resume(run_.store, run_.history, std::nullopt, [&](Checkpoint&) {
    ++tried;
    return MismatchError("another shape");
  });
  EXPECT_EQ(resumed.status().message(), "another shape");
  EXPECT_EQ(tried, 1);
}

TEST_F(Resuming, AChosenStepMustExist) {
  run_.Advance(1);
  run_.Advance(3);
  EXPECT_EQ(Must(ResumeSmall(run_.store, run_.history, 1)).path, Path(1));
  const absl::Status status = ResumeSmall(run_.store, run_.history, 2).status();
  EXPECT_EQ(ErrorKindOf(status), ErrorKind::kMismatched);
  EXPECT_CONTAINS(status.message(), "no checkpoint of step 2; it has 1, 3");
}

TEST_F(Resuming, RefusesToMixTwoRuns) {
  run_.Advance(1);
  RunDir(*this, "/other").Advance(2);
  Must(Rename("/other/checkpoints/step-000000002", Path(2)));
  EXPECT_CONTAINS(run_.Resume().status().message(), "belongs to run");
  EXPECT_EQ(ErrorKindOf(ReadHistory(*this, "/run", "").status()), ErrorKind::kMismatched);
  EXPECT_FALSE(run_.store.Prune(run_.options, run_.history).ok());
}

TEST_F(Resuming, OneCheckpointAloneCarriesItsRun) {
  run_.Fork(0);
  run_.Advance(1);
  Must(EnsureDirs(*this, "/new/checkpoints"));
  Must(Rename(Path(1, "-l1"), "/new/checkpoints/step-000000001-l1"));
  RunDir moved(*this, "/new");
  EXPECT_EQ(moved.history.SerializeAsString(), run_.history.SerializeAsString());
  EXPECT_EQ(moved.ResumedStep(), 1);
}

TEST_F(Resuming, ASourcesErrorIsReturnedAsItIsAndCommitsNothing) {
  struct Vetoing : Sample {
    absl::Status Finish() override { return absl::AbortedError("the snapshot changed"); }
  } source;
  source.Add("x", pb::U8, {4});
  EXPECT_EQ(run_.store.Save(source.state, run_.history, source).status(),
            absl::AbortedError("the snapshot changed"));
  EXPECT_EQ(Must(List("/run/checkpoints")), std::vector<std::string>());
}

TEST_F(Retention, KeepsTheLastThreeByDefault) {
  for (int step = 1; step <= 6; ++step) run_.Advance(step);
  EXPECT_EQ(run_.LocalSteps(), (StepList{6, 5, 4}));
  EXPECT_EQ(Must(List("/run/checkpoints")).size(), 3);
}

TEST_F(Retention, KeepsMilestonesAndTheBest) {
  run_.options.set_keep_last(1);
  run_.options.set_keep_every(4);
  run_.options.set_keep_best("val:loss:min");
  int step = 0;
  for (const double loss : {double{NAN}, 3.0, 1.0, 2.0, 1.0, double{NAN}, 5.0, 6.0, 7.0, 4.0}) {
    AdvanceWithMetric(++step, loss);
  }
  EXPECT_EQ(run_.LocalSteps(), (StepList{10, 8, 4, 3}));
  run_.options.set_keep_best("val:loss:max");
  run_.options.set_keep_every(0);
  run_.Advance(11);
  EXPECT_EQ(run_.LocalSteps(), (StepList{11, 8}));
}

TEST_F(Retention, ASaveAndItsMirroringTakeAsManyOperationsWith300KeptAsWith30) {
  RunDir run(*this, "/long", "/mirror");
  run.options.set_keep_every(1);
  int operations = 0;
  before = [&](std::string_view, const std::string&) {
    ++operations;
    return absl::OkStatus();
  };
  std::map<int, int> costs;
  for (int step = 1; step <= 300; ++step) {
    operations = 0;
    run.Advance(step);
    Must(MirrorPass(*this, run.options, run.history, {false, std::nullopt}).status);
    costs[step] = operations;
  }
  EXPECT_EQ(run.MirroredSteps().size(), 300);
  EXPECT_EQ(costs[300], costs[30]);
}

TEST_F(Retention, ARevisionSupersedesItsStepWithoutCrowdingOutOthers) {
  run_.options.set_keep_last(2);
  run_.Advance(1);
  run_.Advance(2);
  run_.SaveAndPrune(SmallSample(Id(2, 0, 1)));
  EXPECT_EQ(Must(List("/run/checkpoints")),
            (std::vector<std::string>{"step-000000001", "step-000000002-r1"}));
}

TEST_F(Retention, NothingGoesUnlessTheNewCheckpointOpens) {
  run_.options.set_keep_last(9);
  for (int step = 1; step <= 5; ++step) AdvanceWithFrozen(step, 7);
  run_.options.set_keep_last(1);
  Bytes("/run/frozen/0000000000000007/rank-0.safetensors").pop_back();
  EXPECT_FALSE(run_.store.Prune(run_.options, run_.history).ok());
  EXPECT_EQ(run_.LocalSteps(), (StepList{5, 4, 3, 2, 1}));
}

TEST_F(Retention, DamagedNewerCheckpointsDoNotPushOutGoodOnes) {
  run_.options.set_keep_last(2);
  for (const int step : {1, 7, 8}) Must(SaveStep(run_.store, run_.history, step));
  for (const int step : {7, 8}) Bytes(Path(step, "/rank-0.safetensors")).pop_back();
  run_.Advance(2);
  EXPECT_EQ(run_.LocalSteps(), (StepList{8, 7, 2, 1}));

  // Damage that only reading shows makes the worker that passes it over fork.
  for (const int step : {5, 6}) {
    Must(SaveStep(run_.store, run_.history, step));
    Damage(step);
  }
  run_.Fork(run_.ResumedStep());
  run_.Advance(3);
  EXPECT_EQ(run_.LocalSteps(), (StepList{3, 2}));
}

TEST_F(Retention, DeletesOnlyWhatItWrote) {
  run_.options.set_keep_last(1);
  run_.Advance(1);
  std::vector<std::string> theirs = {Path(1, "/notes.txt"), Path(1, "-best/manifest.pb"), Path(0),
                                     "/run/checkpoints/step-1/rank-0.safetensors",
                                     Path(2, ".partial/notes.txt")};
  for (const std::string& path : theirs) {
    Must(EnsureDirs(*this, ParentOf(path)));
    Must(WriteWholeFile(*this, path, "theirs"));
  }
  run_.Advance(2);
  Must(Rename(Path(2), Path(3)));  // Renamed by its owner, and so no longer ours.
  run_.Advance(3);
  run_.Advance(4);
  EXPECT_EQ(run_.LocalSteps(), (StepList{4, 2}));
  for (const std::string& path : theirs) EXPECT_EQ(Bytes(path), "theirs");
}

TEST_F(Lineage, AbandonedCheckpointsNeverComeBack) {
  for (int step = 1; step <= 3; ++step) run_.Advance(step);
  run_.Fork(1);
  EXPECT_EQ(RunDir(*this, "/run").LocalSteps(), StepList{1});
  Must(SaveStep(run_.store, run_.history, 2));
  Bytes(Path(2, "-l1/manifest.pb")).clear();
  EXPECT_EQ(RunDir(*this, "/run").ResumedStep(), 1);
  EXPECT_FALSE(ResumeSmall(run_.store, run_.history, 3).ok());
}

TEST_F(Lineage, AfterAnySavesForksAndDamageTheNewestGoodStateThatCountsResumes) {
  std::mt19937_64 random(Seed());
  std::map<int64_t, std::string> good;  // By step, the folders that count and verify.
  good[0] = Must(SaveStep(run_.store, run_.history, 0));
  for (int event = 0, step = 0; event < 100; ++event) {
    const auto some = std::next(good.begin(), static_cast<int64_t>(random() % good.size()));
    const uint64_t what = random() % 5;
    if (what == 0) {
      run_.Fork(step = static_cast<int>(some->first));
      good.erase(std::next(some), good.end());
    } else if (what == 1 && some->first > 0) {
      Bytes(some->second + "/rank-0.safetensors").back() ^= 1;
      good.erase(some);
    } else {
      ++step;
      good[step] = Must(SaveStep(run_.store, run_.history, step));
    }
    ASSERT_EQ(Must(run_.Resume()).path, good.rbegin()->second) << "event " << event;
  }
}

TEST_F(Lineage, AbandonedCheckpointsGoAfterTheNextSaveUnlessKeptForGood) {
  run_.options.set_keep_every(3);
  for (int step = 1; step <= 3; ++step) run_.Advance(step);
  run_.Fork(1);
  run_.Advance(2);
  EXPECT_EQ(Must(List("/run/checkpoints")),
            (std::vector<std::string>{"step-000000001", "step-000000002-l1", "step-000000003"}));
  EXPECT_EQ(run_.LocalSteps(), (StepList{2, 1}));
}

TEST_F(Lineage, ADamagedForkStopsTheRunUnlessACheckpointRecordsIt) {
  run_.Advance(1);
  run_.Advance(2);
  run_.Fork(1);
  Bytes("/run/lineage/" + run_.history.run_id() + "-1.pb").back() ^= 1;
  EXPECT_EQ(ErrorKindOf(ReadHistory(*this, "/run", "").status()), ErrorKind::kMismatched);
  Must(SaveStep(run_.store, run_.history, 1));
  EXPECT_EQ(RunDir(*this, "/run").ResumedStep(), 1);
}

TEST_F(Lineage, MergingKeepsTheEarlierForkAndAllSkips) {
  pb::Fork fork;
  fork.set_step(9);
  fork.add_skipped_steps(10);
  fork.set_reason("bad \xff byte");
  const pb::History first = Must(AppendFork(*this, "/run", run_.history, fork));
  pb::History merged = Must(AppendFork(*this, "/run", first, fork));
  EXPECT_EQ(SkippedSteps(Must(ReadHistory(*this, "/run", ""))), std::set<int64_t>{10});
  EXPECT_FALSE(IsAbandoned(merged, Id(9)));
  run_.Fork(4);
  MergeHistory(run_.history, merged);
  EXPECT_EQ(CurrentLineage(merged), 2);
  EXPECT_TRUE(IsAbandoned(merged, Id(5)));
  EXPECT_FALSE(IsAbandoned(merged, Id(5, 1)));
  EXPECT_TRUE(Newer(Id(1, 1), Id(9)));
}

TEST_F(Lineage, ARunsNameCannotSteerAPath) {
  run_.history.set_run_id("../../x");
  run_.Fork(0);
  for (const auto& [path, bytes] : Files()) EXPECT_EQ(ParentOf(path), "/run/lineage");
}

TEST_F(Frozen, IsWrittenOnceAndOpensWithEachCheckpoint) {
  for (int step = 1; step <= 4; ++step) AdvanceWithFrozen(step, 7);
  EXPECT_EQ(Must(List("/run/frozen")), std::vector<std::string>{"0000000000000007"});
  Checkpoint checkpoint = Must(run_.store.Open(Must(run_.store.List(run_.history)).candidates[2]));
  EXPECT_EQ(Must(ReadBytes(checkpoint.frozen.value())), SmallSample(Id(7)).bytes);
  Bytes("/run/frozen/0000000000000007/rank-0.safetensors").back() ^= 1;
  EXPECT_EQ(ErrorKindOf(run_.Resume().status()), ErrorKind::kNoGoodState);
}

TEST_F(Frozen, ACheckpointIsNotSavedWithoutItsSet) {
  Sample sample = SmallSample(Id(1));
  sample.state.set_frozen_id(7);
  EXPECT_CONTAINS(Save(run_.store, run_.history, sample).status().message(), "0000000000000007");
  EXPECT_EQ(run_.LocalSteps(), StepList{});
}

TEST_F(Frozen, GoesWithItsLastCheckpointButNotBeforeItsFirst) {
  run_.options.set_keep_last(2);
  AdvanceWithFrozen(1, 7);
  AdvanceWithFrozen(2, 8);
  EXPECT_TRUE(run_.store.HasFrozen(7));
  Sample next = SmallSample(Id(9));
  Must(run_.store.SaveFrozen(9, next.state, next));
  AdvanceWithFrozen(3, 8);
  EXPECT_FALSE(run_.store.HasFrozen(7));
  EXPECT_TRUE(run_.store.HasFrozen(9));
}

TEST_F(Frozen, ThoseOfAnEarlierNumberOfRanksGoAlthoughTheCommonSetIsOlder) {
  run_.options.set_keep_last(1);
  Sample frozen = SmallSample(Id(7));
  Must(run_.store.SaveFrozen(7, frozen.state, frozen));
  int step = 0;
  for (const int ranks : {4, 2}) {
    ++step;
    for (int rank = 0; rank < ranks; ++rank) {
      Sample part = SmallSample(Id(step));
      part.state.set_rank(rank);
      part.state.set_ranks(ranks);
      part.state.set_frozen_id(7);
      part.state.set_own_frozen_id(10 * ranks + rank);
      Must(run_.store.SaveFrozen(part.state.own_frozen_id(), frozen.state, frozen));
      Must(Save(run_.store, run_.history, part));
    }
    Must(CommitParts(*this, "/run", run_.history));
    Must(run_.store.Prune(run_.options, run_.history));
  }
  EXPECT_EQ(Must(List("/run/frozen")),
            (std::vector<std::string>{FrozenName(7), FrozenName(20), FrozenName(21)}));
}

TEST_F(Frozen, ThoseThatNothingUsesGoOnceTheyAreOldFinishedOrNot) {
  AdvanceWithFrozen(1, 7);
  Must(Rename(Path(1), Path(1, "-good")));
  Sample frozen = SmallSample(Id(8));
  Must(run_.store.SaveFrozen(8, frozen.state, frozen));
  const std::string partial = "/run/frozen/" + FrozenName(9) + ".partial";
  Must(EnsureDir(*this, partial));
  Must(WriteWholeFile(*this, partial + "/rank-0.safetensors", "half"));
  for (const auto& [hours, left] : {std::pair(0, 3), std::pair(1, 1)}) {
    Sample sample = SmallSample(Id(2 + hours));
    sample.state.set_taken_unix_ms(absl::ToUnixMillis(absl::Now() + absl::Hours(hours)));
    run_.SaveAndPrune(sample);
    EXPECT_EQ(Must(List("/run/frozen")).size(), left);
  }
  EXPECT_TRUE(run_.store.HasFrozen(7));
}

TEST_F(Fresh, SetsTheOldRunAsideAsARunDirectory) {
  EXPECT_EQ(Must(RunDir(*this, "/run").StartOver()), "/run/set-aside/1");
  RunDir second(*this, "/run");
  second.Fork(0);
  second.Advance(5);
  Must(WriteWholeFile(*this, "/run/journal.jsonl", "{}\n"));
  EXPECT_EQ(Must(second.StartOver()), "/run/set-aside/2");

  RunDir third(*this, "/run");
  EXPECT_EQ(third.ResumedStep(), -1);
  EXPECT_EQ(CurrentLineage(third.history), 0);
  EXPECT_TRUE(Replaces(third.history, run_.history.run_id()));
  EXPECT_EQ(Bytes("/run/set-aside/2/journal.jsonl"), "{}\n");
  EXPECT_EQ(RunDir(*this, "/run/set-aside/2").ResumedStep(), 5);
  Must(EnsureDir(*this, "/empty"));
  pb::History fresh = Must(NameFreshRun(*this, "/empty", ""));
  EXPECT_EQ(Must(SetAside(*this, "/empty", fresh)), "");
}

TEST_F(Fresh, AnOldCheckpointThatTurnsUpAgainNeitherCountsNorGoes) {
  run_.Advance(1);
  Must(run_.StartOver());
  Must(Rename("/run/set-aside/1/checkpoints", "/run/checkpoints"));
  const std::string old = Bytes(Path(1, "/manifest.pb"));
  RunDir fresh(*this, "/run");
  EXPECT_EQ(fresh.ResumedStep(), -1);
  for (int step = 1; step <= 5; ++step) {
    fresh.Advance(step);
    EXPECT_EQ(fresh.ResumedStep(), step);
  }
  EXPECT_EQ(Bytes(Path(1, "/manifest.pb")), old);
}

}  // namespace
}  // namespace relight::test
