#include "checkpoint/directory/run_directory.h"

#include "base/error.h"
#include "checkpoint/directory/run_record.h"
#include "checkpoint/fs/files.h"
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

  // As a helper process does it.
  RunDirectory helper(fs_, fresh.options(), fresh.history());
  EXPECT_EQ(Must(helper.StartOver()), "/home/run/set-aside/1");
  EXPECT_EQ(helper.history().run_id(), fresh.history().run_id());
  EXPECT_NE(helper.history().run_id(), old_run);
  EXPECT_EQ(Must(fs_.List("/mirror/set-aside")), (std::vector<std::string>{"1", "scripts-1"}));
  helper.Begin();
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
  EXPECT_TRUE(fs_.Stat("/mirror/scripts/train.sh").ok());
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
