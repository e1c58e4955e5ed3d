// Mounts of buckets, as a run directory and as a mirror.
#include <cerrno>
#include <set>

#include "absl/strings/match.h"
#include "checkpoint/fs/traits.h"
#include "tests/checkpoint/support/memory_file_system.h"
#include "tests/checkpoint/support/run.h"

namespace relight::test {
namespace {

struct Kind {
  const char* type;
  bool renames_files;
};

class BucketMount final : public MemoryFileSystem {
 public:
  explicit BucketMount(Kind kind) : kind_(kind) {}

  absl::Status Rename(const std::string& from, const std::string& to) override {
    const bool is_file = !Stat(from).value_or(FileInfo()).is_directory;
    if (is_file && kind_.renames_files) return MemoryFileSystem::Rename(from, to);
    return absl::ErrnoToStatus(ENOSYS, "cannot rename " + from);
  }
  Mount MountOf(const std::string&) override { return {"/", kind_.type}; }

 private:
  Kind kind_;
};

class NoRename : public ::testing::TestWithParam<Kind> {};

TEST_P(NoRename, SavesPrunesMirrorsAndSetsAside) {
  BucketMount fs(GetParam());
  RunDir run(fs, "/run", "/mirror");
  for (const int step : {1, 2, 3, 4, 5, 6, 7, 7}) {
    run.Advance(step);
    Must(run.Mirror().status);
  }
  EXPECT_EQ(run.LocalSteps().front(), 7);
  EXPECT_LE(run.LocalSteps().size(), 4);
  const StepList mirrored = run.MirroredSteps();
  EXPECT_LE(mirrored.size(), 4);
  EXPECT_EQ(RunDir(fs, "/new", "/mirror").ResumedStep(), 7);

  const std::string aside = Must(run.StartOver());
  EXPECT_EQ(RunDir(fs, aside).ResumedStep(), 7);
  EXPECT_EQ(RunDir(fs, "/run", "/mirror").ResumedStep(), -1);
}

// A pass is killed after `allowed` changes. Says whether it made so many.
bool MirrorUntilKilled(BucketMount& fs, RunDir& run, int allowed) {
  int left = allowed;
  fs.before = [&](std::string_view operation, const std::string&) {
    left -= operation == "create" || operation == "append" || operation == "remove" ? 1 : 0;
    return left < 0 ? absl::UnavailableError("killed") : absl::OkStatus();
  };
  const bool passed = run.Mirror().status.ok();
  fs.before = nullptr;
  EXPECT_TRUE(left < 0 || (passed && allowed > 10));
  return left < 0;
}

TEST_P(NoRename, SettingAsideInTheMirrorGoesOnAfterAKillAtAnyOperation) {
  bool fired = true;
  for (int allowed = 0; fired; ++allowed) {
    BucketMount fs(GetParam());
    RunDir run(fs, "/run", "/mirror");
    for (const int step : {1, 2}) run.Advance(step);
    Must(run.Mirror().status);
    Must(run.StartOver());
    fired = MirrorUntilKilled(fs, run, allowed);

    run.Advance(2);
    Must(run.Mirror().status);
    using Names = std::vector<std::string>;
    ASSERT_EQ(Must(fs.List("/mirror/checkpoints")), Names{"step-000000002"}) << allowed;
    const std::string aside = "/mirror/set-aside/" + Must(fs.List("/mirror/set-aside")).back();
    EXPECT_EQ(RunDir(fs, aside).LocalSteps(), (StepList{2, 1})) << allowed;
    EXPECT_EQ(RunDir(fs, aside).ResumedStep(), 2) << allowed;
  }
}

TEST_P(NoRename, AScriptsCopyIsSetAsideOnceAfterAKillAtAnyOperation) {
  bool fired = true;
  for (int allowed = 0; fired; ++allowed) {
    BucketMount fs(GetParam());
    RunDir run(fs, "/run", "/mirror");
    Must(run.Mirror().status);
    Must(EnsureDirs(fs, "/mirror/scripts/copy-000001/files"));
    Must(WriteWholeFile(fs, "/mirror/scripts/copy-000001/files/last.pt", "weights"));
    Must(WriteWholeFile(fs, "/mirror/scripts/copy-000001/manifest.pb", "sums"));
    Must(run.StartOver());
    fired = MirrorUntilKilled(fs, run, allowed);

    Must(run.Mirror().status);
    using Names = std::vector<std::string>;
    EXPECT_EQ(Must(fs.List("/mirror/scripts")), Names{}) << allowed;
    const Names runs = Must(fs.List("/mirror/set-aside"));
    ASSERT_EQ(runs.size(), 1U) << allowed;
    const std::string scripts = "/mirror/set-aside/" + runs[0] + "/scripts";
    EXPECT_EQ(Must(fs.List(scripts)), Names{"copy-000001"}) << allowed;
    EXPECT_EQ(fs.Bytes(scripts + "/copy-000001/files/last.pt"), "weights") << allowed;
  }
}

TEST_P(NoRename, TwoReplacedRunsWithTheSameStepBothStayWhole) {
  BucketMount fs(GetParam());
  RunDir run(fs, "/run", "/mirror");
  run.Advance(5);
  Must(run.Mirror().status);
  std::set<std::string> runs = {run.history.run_id()};
  Must(run.StartOver());
  runs.insert(run.history.run_id());
  run.Advance(5);
  fs.before = [](std::string_view, const std::string& path) {
    const bool refuses = IsWithin(path, "/mirror/set-aside") && absl::StrContains(path, "/lineage");
    return refuses ? absl::PermissionDeniedError(path) : absl::OkStatus();
  };
  EXPECT_TRUE(absl::IsPermissionDenied(run.Mirror().status));
  fs.before = nullptr;
  Must(run.StartOver());
  Must(run.Mirror().status);

  for (const std::string& name : Must(fs.List("/mirror/set-aside"))) {
    RunDir aside(fs, "/mirror/set-aside/" + name);
    EXPECT_EQ(aside.ResumedStep(), 5);
    runs.erase(aside.history.run_id());
  }
  EXPECT_TRUE(runs.empty());
}

TEST_P(NoRename, PowerLossAtAnyOperationLeavesOldOrNew) {
  std::mt19937_64 random(Seed());
  // The first save, a later one, and one of the same state again.
  for (const auto& [old, next] : {std::pair(-1, 1), std::pair(1, 2), std::pair(1, 1)}) {
    bool fired = true;
    for (int allowed = 0; fired; ++allowed) {
      BucketMount fs(GetParam());
      RunDir run(fs, "/run");
      if (old > 0) run.Advance(old);
      int left = allowed;
      fs.before = [&](std::string_view, const std::string&) {
        return --left < 0 ? absl::UnavailableError("no power") : absl::OkStatus();
      };
      const bool saved = Save(run.store, run.history, SmallSample(Id(next))).ok();
      fired = left < 0;
      ASSERT_TRUE(fired || (saved && allowed > 0));
      fs.before = nullptr;
      // In a bucket, a file that was not closed does not appear at all.
      fs.LosePower(HoldsObjects(fs.MountOf("/")) ? Luck::kAllLost : Luck::kRandom, random);

      RunDir after(fs, "/run");
      const int64_t step = after.ResumedStep();
      EXPECT_TRUE(step == next || (step == old && !saved)) << allowed << " operations: " << step;
      after.Advance(3);
      EXPECT_EQ(after.ResumedStep(), 3);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Mounts, NoRename,
                         ::testing::Values(Kind{"fuse.gcsfuse", true}, Kind{"fuse.unknown", true}));
INSTANTIATE_TEST_SUITE_P(NorFiles, NoRename, ::testing::Values(Kind{"fuse.mountpoint-s3", false}));

}  // namespace
}  // namespace relight::test
