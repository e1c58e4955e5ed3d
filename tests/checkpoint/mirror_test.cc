#include "absl/strings/match.h"
#include "base/error.h"
#include "checkpoint/directory/run_lock.h"
#include "checkpoint/fs/mounts.h"
#include "checkpoint/mirror/pace.h"
#include "checkpoint/store/mirror_folder.h"
#include "checkpoint/store/parts.h"
#include "tests/checkpoint/support/colab.h"
#include "tests/checkpoint/support/run.h"

namespace relight::test {
namespace {

constexpr char kDir[] = "/content/run";
constexpr char kOnDrive[] = "/content/drive/MyDrive/runs/gpt";

class Mirror : public ::testing::Test {
 protected:
  void AdvanceAndMirror(int step) {
    run_.Advance(step);
    Must(run_.Mirror().status);
  }
  static std::string File(const std::string& root, int step, const std::string& name) {
    return root + "/checkpoints/step-00000000" + std::to_string(step) + "/" + name;
  }

  std::mt19937_64 random_{Seed()};
  Colab colab_;
  RunDir run_{colab_, kDir, kOnDrive};
};

TEST_F(Mirror, ANewMachineResumesFromIt) {
  for (int step = 1; step <= 3; ++step) run_.Advance(step);
  const MirrorResult result = run_.Mirror();
  EXPECT_EQ(result.copied, 3);
  EXPECT_EQ(result.lag_steps, 0);
  EXPECT_EQ(run_.Mirror().copied, 0);

  colab_.Replace(Luck::kAllKept, random_);
  RunDir next(colab_, kDir, kOnDrive);
  EXPECT_EQ(next.history.run_id(), run_.history.run_id());
  EXPECT_EQ(Must(next.Resume()).path, ParentOf(File(kOnDrive, 3, "x")));
  EXPECT_OK(next.Mirror().status);
  EXPECT_EQ(next.MirroredSteps(), (StepList{3, 2, 1}));
}

TEST_F(Mirror, StaysWithinDrivesDailyLimit) {
  constexpr uint64_t kBytes = 1'500'000'000;
  EXPECT_LT(kBytes * (absl::Hours(24) / TimeToNextPass(colab_, kOnDrive, kBytes)), 750e9);
  EXPECT_EQ(TimeToNextPass(colab_, "/content/disk", kBytes), absl::ZeroDuration());

  run_.options.set_keep_every(2);
  for (int step = 1; step <= 5; ++step) run_.Advance(step);
  MirrorHints hints;
  hints.paced = true;
  const MirrorResult result = MirrorPass(colab_, run_.options, run_.history, hints);
  EXPECT_EQ(run_.MirroredSteps(), (StepList{5, 4, 2}));
  EXPECT_EQ(result.sent_bytes, 3 * colab_.disk.Bytes(File(kDir, 5, "rank-0.safetensors")).size());
}

TEST_F(Mirror, StandsInForADamagedLocalCopy) {
  AdvanceAndMirror(1);
  colab_.disk.Bytes(File(kDir, 1, "rank-0.safetensors")).back() ^= 1;
  const Resumed resumed = Must(run_.Resume());
  EXPECT_CONTAINS(resumed.path, kOnDrive);
  EXPECT_EQ(resumed.passed_over.size(), 1);
}

TEST_F(Mirror, ADamagedLocalCheckpointIsNotCopiedAndHoldsUpNoOther) {
  run_.Advance(1);
  run_.Advance(2);
  colab_.disk.Bytes(File(kDir, 2, "rank-0.safetensors")).back() ^= 1;
  const MirrorResult result = run_.Mirror();
  EXPECT_OK(result.status);
  EXPECT_CONTAINS(result.warnings.at(0), "'loader' is damaged");
  EXPECT_EQ(result.lag_steps, 1);
  EXPECT_EQ(run_.MirroredSteps(), StepList{1});
}

TEST_F(Mirror, ACopyCountsOnlyOnceItReadsBack) {
  run_.Advance(1);
  colab_.drive.before = [&](std::string_view operation, const std::string& path) {
    if (operation == "sync" && absl::EndsWith(path, ".safetensors"))
      colab_.drive.Bytes(path)[9] ^= 1;
    return absl::OkStatus();
  };
  EXPECT_TRUE(absl::IsDataLoss(run_.Mirror().status));
  EXPECT_EQ(run_.MirroredSteps(), StepList{});
}

TEST_F(Mirror, AStateThatIsSavedAgainIsCopiedAgain) {
  AdvanceAndMirror(1);
  Sample again = SmallSample(Id(1));
  again.state.set_finished(true);
  run_.SaveAndPrune(again);
  EXPECT_EQ(run_.Mirror().copied, 1);
  EXPECT_EQ(colab_.drive.Bytes(File(kOnDrive, 1, "manifest.pb")),
            colab_.disk.Bytes(File(kDir, 1, "manifest.pb")));
}

TEST_F(Mirror, KeepsFewCopiesAndEmptiesWhatItDeletes) {
  run_.options.set_keep_last(1);
  for (int step = 1; step <= 60; ++step) {
    AdvanceAndMirror(step);
    colab_.Wait(absl::Minutes(1));
    EXPECT_LE(run_.MirroredSteps().size(), 4);
  }
  EXPECT_EQ(colab_.drive.trashed_bytes(), 0);
}

TEST_F(Mirror, ADroppedMountIsNeverWrittenToAndTheLagShows) {
  AdvanceAndMirror(1);
  int step = 1;
  for (const auto state : {Colab::Drive::kUnmounted, Colab::Drive::kDisconnected}) {
    colab_.drive_state = state;
    run_.Advance(++step);
    const MirrorResult result = run_.Mirror();
    EXPECT_TRUE(absl::IsUnavailable(result.status)) << result.status;
    EXPECT_EQ(result.lag_steps, step);
    EXPECT_FALSE(result.newest_mirrored);
    EXPECT_EQ(RunDir(colab_, kDir, kOnDrive).ResumedStep(), step);
    EXPECT_EQ(ErrorKindOf(LoadHistory(colab_, "/content/new", kOnDrive).status()),
              ErrorKind::kEnvironment);
    Store empty(colab_, "/content/new", kOnDrive);
    EXPECT_EQ(ErrorKindOf(ResumeSmall(empty, run_.history).status()), ErrorKind::kEnvironment);
  }
  EXPECT_EQ(Must(colab_.disk.List(Colab::kMountPoint)).size(), 0);
  colab_.drive_state = Colab::Drive::kMounted;
  EXPECT_EQ(run_.Mirror().copied, 2);
}

TEST_F(Mirror, AMountThatDropsAtAnyOperationLeavesItsMountPointEmpty) {
  for (int at = 0, seen = 0; seen >= at; ++at) {
    Colab colab;
    Must(EnsureDir(colab, kDir));
    seen = 0;
    colab.drive.before = [&](std::string_view, const std::string&) {
      if (seen++ == at) colab.drive_state = Colab::Drive::kUnmounted;
      return absl::OkStatus();
    };
    RunDir run(colab, kDir);
    run.options.set_mirror(kOnDrive);
    run.Advance(1);
    run.Mirror();
    ASSERT_EQ(Must(colab.disk.List(Colab::kMountPoint)).size(), 0) << "operation " << at;
    colab.drive.before = nullptr;
    colab.drive_state = Colab::Drive::kMounted;
    ASSERT_OK(run.Mirror().status);
    ASSERT_EQ(RunDir(colab, "/content/new", kOnDrive).ResumedStep(), 1);
  }
}

TEST_F(Mirror, ShowsHowFarItLagsWhenDriveIsFull) {
  AdvanceAndMirror(1);
  run_.Advance(8);
  colab_.drive.before = [](std::string_view operation, const std::string& path) {
    return operation == "append" ? absl::ErrnoToStatus(ENOSPC, path) : absl::OkStatus();
  };
  const MirrorResult result = run_.Mirror();
  EXPECT_CONTAINS(result.status.message(), "No space left");
  EXPECT_EQ(result.newest_mirrored.value().step(), 1);
  EXPECT_EQ(result.lag_steps, 7);
  EXPECT_EQ(result.sent_bytes, 0);  // So the next try need not wait.
}

TEST_F(Mirror, FrozenSetsCountAgainstDrivesLimit) {
  Sample frozen = SmallSample(Id(7));
  Must(run_.store.SaveFrozen(7, frozen.state, frozen));
  Sample sample = SmallSample(Id(1));
  sample.state.set_frozen_id(7);
  run_.SaveAndPrune(sample);
  EXPECT_GT(run_.Mirror().sent_bytes,
            colab_.disk.Bytes(File(kDir, 1, "rank-0.safetensors")).size());
}

TEST_F(Mirror, ACheckpointOfSeveralRanksArrivesEvenIfItIsPrunedOnItsWay) {
  for (const int rank : {0, 1, 2}) {
    Sample part = SmallSample(Id(1));
    part.state.set_rank(rank);
    part.state.set_ranks(3);
    Must(Save(run_.store, run_.history, part));
  }
  Must(CommitParts(colab_, kDir, run_.history));
  run_.options.set_keep_last(1);
  bool pruned = false;
  colab_.drive.before = [&](std::string_view operation, const std::string& path) {
    const bool is_first = operation == "append" && absl::EndsWith(path, "rank-0.safetensors");
    if (is_first && !std::exchange(pruned, true)) run_.Advance(2);
    return absl::OkStatus();
  };
  EXPECT_EQ(run_.Mirror().copied, 1);
  EXPECT_EQ(run_.LocalSteps(), StepList{2});
  EXPECT_EQ(run_.MirroredSteps(), StepList{1});
}

void AdvanceWithFrozenSet(RunDir& run, int step) {
  Sample frozen = SmallSample(Id(7));
  frozen.state.set_run_id(run.history.run_id());
  Must(run.store.SaveFrozen(7, frozen.state, frozen));
  Sample sample = SmallSample(Id(step));
  sample.state.set_frozen_id(7);
  run.SaveAndPrune(sample);
}

TEST_F(Mirror, AFrozenSetThatBothRunsUseIsSetAsideOnce) {
  for (const int step : {1, 2}) AdvanceWithFrozenSet(run_, step);
  Must(run_.Mirror().status);
  Must(run_.StartOver());
  AdvanceWithFrozenSet(run_, 1);
  Must(run_.Mirror().status);
  const std::string all = JoinPath(kOnDrive, "set-aside");
  const std::string aside = JoinPath(all, Must(colab_.List(all)).at(0));
  for (const std::string& root : {aside, std::string(kOnDrive)})
    EXPECT_EQ(Must(colab_.List(JoinPath(root, "frozen"))).size(), 1U) << root;
  EXPECT_EQ(RunDir(colab_, aside).ResumedStep(), 2);
}

TEST_F(Mirror, ANewRunIsMirroredBesideAnOldThatCannotBeSetAsideYet) {
  AdvanceWithFrozenSet(run_, 5);
  Must(run_.Mirror().status);
  Must(run_.StartOver());
  AdvanceWithFrozenSet(run_, 1);
  colab_.drive.before = [](std::string_view operation, const std::string& path) {
    const bool refuses = operation == "mkdir" && absl::StrContains(path, "set-aside");
    return refuses ? absl::PermissionDeniedError(path) : absl::OkStatus();
  };
  const MirrorResult result = run_.Mirror();
  EXPECT_TRUE(absl::IsPermissionDenied(result.status) && result.has_newest);
  colab_.drive.before = nullptr;

  colab_.Replace(Luck::kAllKept, random_);
  RunDir next(colab_, kDir, kOnDrive);
  Must(next.Mirror().status);
  EXPECT_EQ(next.ResumedStep(), 1);
  const std::string aside = JoinPath(kOnDrive, "set-aside");
  EXPECT_EQ(RunDir(colab_, JoinPath(aside, Must(colab_.List(aside)).at(0))).ResumedStep(), 5);
}

TEST_F(Mirror, TheNewRunGoesFirstAndAStopMovesNothing) {
  for (int step = 1; step <= 3; ++step) AdvanceAndMirror(step);
  Must(run_.StartOver());
  run_.Advance(2);
  MirrorHints stop;
  stop.last = true;
  EXPECT_TRUE(MirrorPass(colab_, run_.options, run_.history, stop).has_newest);
  EXPECT_FALSE(colab_.Stat(JoinPath(kOnDrive, "set-aside")).ok());
  EXPECT_EQ(RunDir(colab_, "/content/elsewhere", kOnDrive).ResumedStep(), 2);

  run_.Advance(4);
  bool is_sent = false;
  colab_.drive.before = [&](std::string_view operation, const std::string& path) {
    is_sent |= operation == "create" && absl::StrContains(path, "step-000000004");
    EXPECT_TRUE(is_sent || !absl::StrContains(path, "set-aside")) << operation << " " << path;
    return absl::OkStatus();
  };
  Must(run_.Mirror().status);
  colab_.drive.before = nullptr;
  EXPECT_EQ(Must(colab_.List(JoinPath(kOnDrive, "checkpoints"))).size(), 2U);
}

TEST_F(Mirror, ARunThatWasReplacedElsewhereSendsNothingMore) {
  AdvanceAndMirror(1);
  RunDir fresh(colab_, "/content/elsewhere", kOnDrive);
  Must(fresh.StartOver());
  Must(fresh.Mirror().status);

  run_.Advance(2);
  const MirrorResult result = run_.Mirror();
  EXPECT_EQ(ErrorKindOf(result.status), ErrorKind::kMismatched);
  EXPECT_FALSE(result.has_newest);
  EXPECT_TRUE(Must(colab_.List(JoinPath(kOnDrive, "checkpoints"))).empty());
}

TEST_F(Mirror, AnotherRunsMirrorIsRefused) {
  AdvanceAndMirror(1);
  RunDir other(colab_, "/content/other");
  other.Advance(2);
  other.options.set_mirror(kOnDrive);
  EXPECT_EQ(ErrorKindOf(other.Mirror().status), ErrorKind::kMismatched);
  EXPECT_EQ(ErrorKindOf(LoadHistory(colab_, "/content/other", kOnDrive).status()),
            ErrorKind::kMismatched);
  EXPECT_EQ(run_.MirroredSteps(), StepList{1});
  EXPECT_EQ(ErrorKindOf(LoadHistory(colab_, kDir, kDir).status()), ErrorKind::kMisuse);
}

TEST_F(Mirror, CarriesForksOver) {
  AdvanceAndMirror(1);
  AdvanceAndMirror(2);
  run_.Fork(1);
  Must(run_.Mirror().status);
  colab_.Replace(Luck::kAllKept, random_);
  EXPECT_EQ(RunDir(colab_, kDir, kOnDrive).ResumedStep(), 1);
}

TEST_F(Mirror, AFreshStartDisownsItEvenWhileItIsAway) {
  AdvanceAndMirror(5);
  colab_.drive_state = Colab::Drive::kUnmounted;
  Must(run_.StartOver());
  colab_.drive_state = Colab::Drive::kMounted;
  RunDir fresh(colab_, kDir, kOnDrive);
  EXPECT_EQ(fresh.ResumedStep(), -1);
  fresh.Advance(1);
  Must(fresh.Mirror().status);
  colab_.Replace(Luck::kAllKept, random_);
  EXPECT_EQ(RunDir(colab_, kDir, kOnDrive).ResumedStep(), 1);
}

TEST_F(Mirror, AnUndoneRenameLosesNothing) {
  AdvanceAndMirror(1);
  const std::string folder = ParentOf(File(kOnDrive, 1, "x"));
  Must(colab_.Rename(folder, folder + ".partial"));
  EXPECT_EQ(run_.Mirror().copied, 0);
  EXPECT_EQ(RunDir(colab_, "/content/new", kOnDrive).ResumedStep(), 1);
}

TEST(Drive, ARunDirectoryOnItIsNotMistakenForEmptyWhileItIsAway) {
  Colab colab;
  RunDir run(colab, kOnDrive);
  run.Advance(1);
  colab.drive_state = Colab::Drive::kUnmounted;
  EXPECT_EQ(ErrorKindOf(run.Resume().status()), ErrorKind::kEnvironment);
  EXPECT_EQ(ErrorKindOf(SaveStep(run.store, run.history, 2).status()), ErrorKind::kStorage);
  EXPECT_CONTAINS(RunLock::Acquire(colab, kOnDrive).status().message(), "drive.mount(");
  EXPECT_EQ(Must(colab.disk.List(Colab::kMountPoint)).size(), 0);
  colab.drive_state = Colab::Drive::kDisconnected;
  EXPECT_FALSE(run.Resume().ok());
}

TEST(Mounts, KnownMountPointsAreToldFromPlainFolders) {
  MemoryFileSystem fs;
  for (const char* dir : {"/etc", "/my data", "/old", "/mnt/usb", "/mnt/plain/runs"})
    Must(EnsureDirs(fs, dir));
  Must(WriteWholeFile(fs, "/etc/fstab", "#srv:/a /old nfs\nsrv:/b\t/my\\040data  nfs rw 0 0\n"));
  for (const char* dir : {"/my data/run", "/mnt/usb/run", "/content/gdrive/MyDrive"}) {
    EXPECT_TRUE(absl::IsUnavailable(CheckMounted(fs, dir))) << dir;
  }
  for (const char* dir :
       {"/old/run", "/my database", "/mnt/plain/runs", "/mnt/new", "/content/run"}) {
    EXPECT_OK(CheckMounted(fs, dir)) << dir;
  }
}

TEST(Mounts, AMirrorThatVanishedIsNotMadeAgainUntilTheNextStart) {
  MemoryFileSystem fs;
  Must(EnsureDir(fs, "/run"));
  EXPECT_CONTAINS(PrepareMirror(fs, "/run", "/nfs/mirror").message(), "/nfs does not exist");
  Must(EnsureDir(fs, "/nfs"));
  EXPECT_OK(PrepareMirror(fs, "/run", "/nfs/mirror"));
  Must(fs.Rename("/nfs/mirror", "/gone"));
  EXPECT_CONTAINS(PrepareMirror(fs, "/run", "/nfs/mirror").message(), "has vanished");
  EXPECT_EQ(Must(fs.List("/nfs")).size(), 0);
  EXPECT_OK(PrepareMirror(fs, "/run", "/nfs/mirror", /*starting=*/true));
}

}  // namespace
}  // namespace relight::test
