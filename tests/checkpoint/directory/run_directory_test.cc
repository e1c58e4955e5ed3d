#include "checkpoint/directory/run_directory.h"

#include "base/error.h"
#include "checkpoint/directory/run_record.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/mirror/replaced_runs.h"
#include "checkpoint/mirror/script_copies.h"
#include "checkpoint/store/records.h"
#include "tests/checkpoint/support/memory_file_system.h"
#include "tests/checkpoint/support/sample.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

class Directory : public ::testing::Test {
 protected:
  Directory() {
    options_.set_dir("/home/run");
    options_.set_mirror("/mirror");
  }

  absl::StatusOr<RunDirectory::Admission> Admit(RunDirectory& directory, uint32_t program = 1) {
    Must(directory.Lock({}));
    return directory.Admit(DescribeCommand(directory.options(), "/home", MakeOrigin(program, {})));
  }

  // A whole command, which ends at step 7. It returns unlocked.
  RunDirectory Train() {
    RunDirectory directory(fs_, options_);
    Must(Admit(directory));
    directory.Begin();
    Store store(fs_, options_.dir());
    Must(SaveStep(store, directory.history(), 7));
    Must(directory.End(Id(7)));
    Must(directory.UpdateMirror({/*thorough=*/true, Id(7)}).status);
    directory.Unlock();
    return directory;
  }

  std::string AsideInMirror() {
    return "/mirror/set-aside/" + Must(fs_.List("/mirror/set-aside")).at(0);
  }

  MemoryFileSystem fs_;
  pb::Options options_;
};

TEST_F(Directory, TheNextCommandLearnsHowTheLastEndedAlsoOnANewMachine) {
  const RunDirectory first = Train();
  Must(fs_.Rename("/home", "/lost"));
  RunDirectory next(fs_, options_);
  EXPECT_EQ(Must(Admit(next)).earlier.ended().step(), 7);
  EXPECT_EQ(next.history().run_id(), first.history().run_id());
}

TEST_F(Directory, AnotherExperimentIsKeptOutOfTheMirrorEvenIfItsProgramIsUnknown) {
  Train();
  options_.set_dir("/home/other");
  for (const uint32_t program : {2, 0}) {
    RunDirectory other(fs_, options_);
    EXPECT_EQ(ErrorKindOf(Admit(other, program).status()), ErrorKind::kMismatched);
  }
}

TEST_F(Directory, FreshMovesNothingUntilItStartsOverAndThenOnlyOnce) {
  const std::string old_run = Train().history().run_id();
  Must(EnsureDirs(fs_, "/mirror/scripts/copy-000001"));
  options_.set_fresh(true);
  RunDirectory fresh(fs_, options_);
  const auto before = fs_.Files();
  Must(Admit(fresh));
  fresh.Unlock();
  EXPECT_TRUE(fs_.Files() == before);

  // As a supervisor does it.
  RunDirectory helper(fs_, fresh.options(), fresh.history());
  fs_.before = [](std::string_view operation, const std::string& path) {
    EXPECT_FALSE(IsWithin(path, "/mirror")) << "training waits to " << operation << " " << path;
    return absl::OkStatus();
  };
  EXPECT_EQ(Must(helper.StartOver()), "/home/run/set-aside/1");
  helper.Begin();
  fs_.before = nullptr;
  Must(helper.UpdateMirror({}).status);
  EXPECT_EQ(helper.history().run_id(), fresh.history().run_id());
  EXPECT_NE(helper.history().run_id(), old_run);
  EXPECT_EQ(Must(fs_.List(AsideInMirror())),
            (std::vector<std::string>{"checkpoints", "lineage", "run.pb", "scripts"}));
  EXPECT_EQ(Must(helper.StartOver()), "");
}

TEST_F(Directory, FreshLeavesTheUsersOwnScriptsInTheMirror) {
  Train();
  Must(EnsureDir(fs_, "/mirror/scripts"));
  Must(WriteWholeFile(fs_, "/mirror/scripts/train.sh", "python train.py"));
  options_.set_fresh(true);
  RunDirectory fresh(fs_, options_);
  Must(Admit(fresh));
  EXPECT_EQ(Must(fresh.StartOver()), "/home/run/set-aside/1");
  Must(fresh.UpdateMirror({}).status);
  EXPECT_TRUE(fs_.Stat("/mirror/scripts/train.sh").ok());
}

TEST_F(Directory, TheNextCommandCompletesAFreshStartThatTheMirrorHasNotHeardOf) {
  Train();
  Must(EnsureDirs(fs_, "/mirror/scripts/copy-000001"));
  Must(fs_.Rename("/home", "/lost"));
  options_.set_fresh(true);
  RunDirectory fresh(fs_, options_);
  Must(Admit(fresh));
  Must(fresh.StartOver());
  fresh.Unlock();

  options_.set_fresh(false);
  RunDirectory next(fs_, options_);
  EXPECT_FALSE(Must(Admit(next)).earlier.has_ended());
  EXPECT_TRUE(Must(ScriptCopiesAreReplaced(fs_, "/mirror", next.history())));
  Must(next.UpdateMirror({}).status);
  EXPECT_FALSE(Must(ScriptCopiesAreReplaced(fs_, "/mirror", next.history())));
  EXPECT_TRUE(fs_.Stat(AsideInMirror() + "/checkpoints/step-000000007").ok());
}

TEST_F(Directory, AMachineThatMissedAFreshStartSaysSoAndSetsItsCheckpointsAside) {
  Train();
  Must(fs_.Rename("/home", "/away"));
  options_.set_fresh(true);
  RunDirectory fresh(fs_, options_);
  Must(Admit(fresh));
  Must(fresh.StartOver());
  fresh.Begin();
  Must(fresh.UpdateMirror({}).status);
  fresh.Unlock();
  Must(fs_.Rename("/home", "/lost"));
  Must(fs_.Rename("/away", "/home"));

  options_.set_fresh(false);
  RunDirectory back(fs_, options_);
  EXPECT_CONTAINS(Must(Admit(back)).warnings.at(0), "started over");
  EXPECT_EQ(back.history().run_id(), fresh.history().run_id());
  const std::string aside = "/home/run/set-aside/" + NameOf(AsideInMirror());
  EXPECT_TRUE(fs_.Stat(aside + "/checkpoints/step-000000007/manifest.pb").ok());
}

TEST_F(Directory, AFreshRunOwnsTheMirrorThoughNothingThereCanMove) {
  Train();
  Must(EnsureDirs(fs_, "/mirror/scripts/copy-000001"));
  options_.set_fresh(true);
  RunDirectory fresh(fs_, options_);
  Must(Admit(fresh));
  Must(fresh.StartOver());
  fresh.Begin();
  fs_.before = [](std::string_view, const std::string& path) {
    return IsWithin(path, "/mirror/set-aside") ? absl::PermissionDeniedError(path)
                                               : absl::OkStatus();
  };
  EXPECT_TRUE(absl::IsPermissionDenied(fresh.UpdateMirror({}).status));
  EXPECT_EQ(Must(ReadRunRecord(fs_, "/mirror")).value().run_id(), fresh.history().run_id());
  EXPECT_FALSE(Must(ScriptCopiesAreReplaced(fs_, "/mirror", fresh.history())));
  const ScriptCopies copies = Must(ListScriptCopies(fs_, "/mirror"));
  EXPECT_TRUE(copies.unfinished.empty() && copies.last_number == 1);

  options_.set_fresh(false);
  options_.set_dir("/home/other");
  RunDirectory other(fs_, options_);
  EXPECT_EQ(ErrorKindOf(Admit(other, 2).status()), ErrorKind::kMismatched);
}

TEST_F(Directory, AMirrorThatRefusesReadsStopsOnlyARunWithNoCheckpointAndIsNotWritten) {
  Train();
  fs_.before = [](std::string_view operation, const std::string& path) {
    if (!IsWithin(path, "/mirror")) return absl::OkStatus();
    EXPECT_NE(operation, "create") << path;
    return operation == "open" ? absl::PermissionDeniedError(path) : absl::OkStatus();
  };
  RunDirectory next(fs_, options_);
  EXPECT_EQ(Must(Admit(next)).earlier.ended().step(), 7);
  next.Begin();
  EXPECT_TRUE(absl::IsPermissionDenied(next.UpdateMirror({}).status));
  options_.set_dir("/new/run");
  RunDirectory elsewhere(fs_, options_);
  EXPECT_EQ(ErrorKindOf(Admit(elsewhere).status()), ErrorKind::kEnvironment);
}

TEST_F(Directory, IsNotLockedAgainOnceAnotherCommandHasGoneBackInIt) {
  RunDirectory first = Train();
  EXPECT_TRUE(first.Relock());
  first.Unlock();
  RunDirectory second(fs_, options_);
  Must(Admit(second));
  EXPECT_FALSE(first.Relock());
  Must(second.Fork({}));
  second.Unlock();
  EXPECT_FALSE(first.Relock());
}

}  // namespace
}  // namespace relight::test
