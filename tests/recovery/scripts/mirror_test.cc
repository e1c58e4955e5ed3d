#include "absl/time/clock.h"
#include "base/error.h"
#include "checkpoint/mirror/script_copies.h"
#include "recovery/scripts/backups.h"
#include "recovery/scripts/bring_back.h"
#include "recovery/scripts/records.h"
#include "recovery/scripts/send.h"
#include "tests/recovery/scripts/fixture.h"

namespace relight::test {
namespace {

class Mirror : public ScriptTest {
 protected:
  Mirror() {
    options_.set_checkpoints("out/*");
    options_.set_mirror(dir_ / "drive");
    options_.set_dir(".");
    options_.set_keep_last(3);
  }

  absl::StatusOr<ScriptMirrorReport> TryPush() {
    return MirrorScriptCheckpoints(fs_, options_, settle_);
  }
  absl::Status TryPull() { return BringBackScriptCheckpoints(fs_, options_).status(); }
  ScriptMirrorReport Push() { return Must(TryPush()); }
  ScriptMirrorReport Pull() { return Must(BringBackScriptCheckpoints(fs_, options_)); }
  std::vector<ScriptCopy> Copies() {
    return Must(ListScriptCopies(fs_, options_.mirror())).finished;
  }

  FileSystem& fs_ = RealFileSystem();
  pb::Options options_;
  absl::Duration settle_ = absl::Hours(1);
};

TEST_F(Mirror, BringsFilesAndFoldersToANewMachine) {
  const std::string large(3'000'001, 'w');
  Save("out/a.pt", 1, large);
  Save("out/b/model", 2, "m");
  Save("out/b/deep/done", 3, "");
  const std::vector<ScriptCheckpoint> before = FindScriptCheckpoints("out/*");
  EXPECT_EQ(Push().copied, (Strings{"out/a.pt", "out/b"}));
  EXPECT_EQ(Push().copied, Strings{});

  NewMachine();
  EXPECT_EQ(Pull().copied, (Strings{"out/a.pt", "out/b"}));
  EXPECT_TRUE(FindScriptCheckpoints("out/*") == before);
  EXPECT_TRUE(ReadFile("out/a.pt") == large);
  EXPECT_TRUE(Exists("out/b/deep/done"));
  EXPECT_EQ(Pull().copied, Strings{});
  EXPECT_EQ(Push().copied, Strings{});
}

TEST_F(Mirror, WaitsUntilAFileHasStoppedChanging) {
  WriteFile("out/a.pt", "half");
  EXPECT_EQ(Push().waiting, 1);
  EXPECT_TRUE(Copies().empty());
  settle_ = absl::ZeroDuration();
  EXPECT_EQ(Push().copied, Strings{"out/a.pt"});
}

TEST_F(Mirror, KeepsNoCopyOfAFileThatChangedMeanwhile) {
  Save("out/a.pt", 1);
  const ScriptCheckpoint seen = DescribeScriptCheckpoint("out/a.pt");
  Save("out/a.pt", 2);
  ScriptCopies copies = Must(ListScriptCopies(fs_, "."));
  EXPECT_TRUE(absl::IsAborted(AddScriptCopy(fs_, seen, FilesOfScriptCheckpoint, true, copies)));
  EXPECT_TRUE(std::filesystem::is_empty("scripts"));
}

TEST_F(Mirror, OldVersionsOfOneFileDoNotPushAnotherOut) {
  Save("out/best.pt", 0);
  for (int minute = 1; minute <= 5; ++minute) {
    Save("out/last.pt", minute, std::to_string(minute));
    EXPECT_EQ(Push().copied.size(), minute == 1 ? 2 : 1);
  }
  EXPECT_EQ(Copies().size(), 4);
  NewMachine();
  EXPECT_EQ(Pull().copied, (Strings{"out/best.pt", "out/last.pt"}));
  EXPECT_EQ(ReadFile("out/last.pt"), "5");
}

TEST_F(Mirror, PassesOverACopyThatIsDamagedInAnyWay) {
  Save("out/last.pt", 1, "older");
  Push();
  Save("out/last.pt", 2, "newer");
  Push();
  const std::string file = Copies()[0].dir + "/files/last.pt";
  const std::string manifest = Copies()[0].dir + "/manifest.pb";
  std::vector<std::pair<std::string, std::string>> damages = {{file, "newEr"}, {file, "new"}};
  for (std::string bytes = ReadFile(manifest); !bytes.empty();) {
    bytes.pop_back();
    damages.emplace_back(manifest, bytes);
  }
  for (const auto& [path, bytes] : damages) {
    const std::string whole = ReadFile(path);
    WriteFile(path, bytes);
    NewMachine();
    EXPECT_EQ(Pull().notes.size(), 1);
    EXPECT_EQ(ReadFile("out/last.pt"), "older");
    WriteFile(path, whole);
  }
}

TEST_F(Mirror, DoesNotStartOverWhenNoCopyIsWhole) {
  Save("out/a.pt", 1);
  Push();
  std::filesystem::remove(Copies()[0].dir + "/files/a.pt");
  NewMachine();
  EXPECT_EQ(ErrorKindOf(TryPull()), ErrorKind::kMismatched);
  EXPECT_EQ(Found("out/*"), Strings{});
}

TEST_F(Mirror, ClearsWhatAKilledPassLeftAndCopiesALostFileAgain) {
  Save("out/a.pt", 1);
  Push();
  WriteFile(dir_ / "drive/scripts/copy-000002/files/b.pt", "half");
  std::filesystem::remove(Copies()[0].dir + "/files/a.pt");
  EXPECT_EQ(Push().copied, Strings{"out/a.pt"});
  EXPECT_FALSE(Exists(dir_ / "drive/scripts/copy-000002"));
}

TEST_F(Mirror, KeepsTheNewestOfEachSeries) {
  Save("out/best.pt", 0);
  for (int epoch = 1; epoch <= 6; ++epoch) {
    Save("out/epoch" + std::to_string(epoch) + ".pt", epoch);
    Push();
  }
  NewMachine();
  EXPECT_EQ(Pull().copied,
            (Strings{"out/best.pt", "out/epoch4.pt", "out/epoch5.pt", "out/epoch6.pt"}));
}

TEST_F(Mirror, WhatTheUserPutsInPlaceOrRemovesStaysSoWhateverItsTime) {
  for (const int minute : {1, 2}) {
    Save("out/last.pt", minute, std::to_string(minute));
    Save("out/diverged.pt", minute);
    Push();
  }
  Save("out/last.pt", 1, "1");
  std::filesystem::remove("out/diverged.pt");
  EXPECT_EQ(Pull().copied, Strings{});
  EXPECT_EQ(Push().copied, Strings{"out/last.pt"});
  NewMachine();
  Pull();
  EXPECT_EQ(ReadFile("out/last.pt"), "1");
}

TEST_F(Mirror, AnotherMachinesLaterWorkComesBackEvenIfItsClockIsBehind) {
  Save("out/last.pt", 9, "first");
  Push();
  const std::filesystem::path first_machine = std::filesystem::current_path();
  NewMachine();
  Pull();
  Save("out/last.pt", 2, "second");
  Push();
  std::filesystem::current_path(first_machine);
  EXPECT_EQ(Pull().copied, Strings{"out/last.pt"});
  EXPECT_EQ(ReadFile("out/last.pt"), "second");
  EXPECT_EQ(ReadFile("set-aside/scripts/copy-000001/files/last.pt"), "first");
}

TEST_F(Mirror, TwoUnrelatedVersionsAreTheUsersChoice) {
  Save("out/a.pt", 5, "mirrored");
  Save("out/b.pt", 5, "mirrored");
  Push();
  for (const int minute : {4, 6}) {
    NewMachine();
    Save("out/a.pt", minute, "this one");
    EXPECT_EQ(ErrorKindOf(TryPull()), ErrorKind::kMismatched);
    EXPECT_EQ(Found("out/*"), Strings{"out/a.pt"});
  }
  options_.set_allow_changes(true);
  Pull();
  EXPECT_EQ(ReadFile("out/a.pt"), "this one");
  EXPECT_TRUE(Exists(dir_ / "drive/set-aside/scripts-1/copy-000002/manifest.pb"));
}

TEST_F(Mirror, TheSameBytesUnderAnotherTimeAreNoConflict) {
  Save("out/a.pt", 5);
  Push();
  NewMachine();
  Save("out/a.pt", 9);
  EXPECT_EQ(Pull().copied, Strings{});
}

TEST_F(Mirror, ADirectoryFromBeforeTheRecordKeepsItsLaterFile) {
  Save("out/a.pt", 1, "mirrored");
  Push();
  std::filesystem::remove(kMirroredRecord);
  WriteFile("./journal.jsonl", "");
  Save("out/a.pt", 2, "later");
  EXPECT_EQ(Pull().copied, Strings{});
}

TEST_F(Mirror, CopiesKeepTheirModes) {
  namespace fs = std::filesystem;
  Save("out/a/secret", 1);
  fs::permissions("out/a/secret", fs::perms::owner_read);
  fs::permissions("out/a", fs::perms::owner_all);
  Push();
  NewMachine();
  Pull();
  for (const std::string& folder : {Copies()[0].stored(), std::string("out/a")}) {
    EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
    EXPECT_EQ(fs::status(folder + "/secret").permissions(), fs::perms::owner_read);
  }
}

TEST_F(Mirror, ACommandsFirstBackupOutlivesAnyNumberOfRestarts) {
  for (int minute = 1; minute <= 8; ++minute) {
    Save("last.pt", minute, std::to_string(minute));
    ASSERT_TRUE(
        BackUpScriptCheckpoint(fs_, options_, "last.pt", /*first_of_command=*/minute < 4).ok());
  }
  Strings kept;
  for (const char* root : {"before-restart/later", "before-restart"}) {
    const ScriptCopies copies = Must(ListScriptCopies(fs_, root));
    for (const ScriptCopy& copy : copies.finished) kept.push_back(ReadFile(copy.stored()));
  }
  EXPECT_EQ(kept, (Strings{"8", "7", "3", "2"}));
  EXPECT_EQ(ReadFile(Must(FetchEarlierVersion(fs_, options_, "last.pt"))), "7");
}

TEST_F(Mirror, WritesOnlyWhatTheGlobMatches) {
  Save("out/a/x", 1);
  Push();
  const ScriptCopy sound = Copies()[0];
  pb::ScriptCopy other_path = sound.manifest;
  other_path.set_path("a");
  pb::ScriptCopy escaping = sound.manifest;
  escaping.mutable_files(0)->set_suffix("/../a/x");
  for (const pb::ScriptCopy& manifest : {other_path, escaping}) {
    WriteFile(sound.dir + "/manifest.pb", manifest.SerializeAsString());
    NewMachine();
    EXPECT_EQ(Pull().notes.size(), 1);
    EXPECT_FALSE(Exists("out") || Exists("a"));
  }
}

TEST_F(Mirror, DoesNotMakeUpAMissingMount) {
  Save("out/a.pt", 1);
  options_.set_mirror(dir_ / "mount/drive");
  EXPECT_CONTAINS(TryPush().status().message(), "out/a.pt");
  EXPECT_EQ(ErrorKindOf(TryPull()), ErrorKind::kEnvironment);
  EXPECT_FALSE(Exists(dir_ / "mount"));
}

TEST_F(Mirror, ARunWithTrackedStateStartsWithoutItsMirror) {
  options_.set_mirror(dir_ / "mount/drive");
  ASSERT_EQ(ErrorKindOf(TryPull()), ErrorKind::kEnvironment);
  Save("checkpoints/step-000000001/manifest.pb", 1);
  EXPECT_EQ(Pull().copied, Strings{});
}

TEST_F(Mirror, SaysWhenThereIsNothing) {
  EXPECT_EQ(Pull().matches, 0);
  EXPECT_EQ(Push().matches, 0);
  EXPECT_CONTAINS(NothingToMirror(options_), "out/*");
}

}  // namespace
}  // namespace relight::test
