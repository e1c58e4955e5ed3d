// A directory and a mirror belong to one run.
#include <filesystem>

#include "tests/support/training.h"

namespace relight::test {
namespace {

TEST(SharedMirror, IsRefusedToAnotherExperimentWhichChangesNothing) {
  for (const char* supervision : {"", "alone"}) {
    const Training first(supervision);
    const std::string mirror = first.Beside("mirror");
    ASSERT_EQ(first.Run("frozen=1", {{"RELIGHT_MIRROR", mirror}}).exit_code, 0);
    for (const char* option : {"RELIGHT_KEEP_LAST", "RELIGHT_FRESH"}) {
      const Trained other = first.Run(
          "frozen=2 steps=90",
          {{"RELIGHT_MIRROR", mirror}, {"RELIGHT_DIR", first.Beside("other")}, {option, "1"}});
      EXPECT_EQ(other.exit_code, 65) << other;
      EXPECT_CONTAINS(other.err, "belongs to the run in " + first.dir());
      EXPECT_EQ(CheckpointsIn(mirror), Steps{60});
    }
    std::filesystem::remove_all(first.dir());
    EXPECT_CONTAINS(first.Run("frozen=1", {{"RELIGHT_MIRROR", mirror}}).out, "restored 60\n");
  }
}

TEST(Token, OnTheCommandLineReachesOnlyThePrivateJournal) {
  const Training training("key=MADEUPTOKEN");
  ASSERT_EQ(training.Run("", {{"RELIGHT_MIRROR", training.Beside("mirror")}}).exit_code, 0);
  std::vector<std::string> holders;
  for (const auto& file : std::filesystem::recursive_directory_iterator(training.Beside(""))) {
    if (file.is_regular_file() && ReadFile(file.path()).find("MADEUPTOKEN") != std::string::npos) {
      holders.push_back(file.path().filename());
    }
  }
  EXPECT_EQ(holders, std::vector<std::string>{"journal.jsonl"});
}

TEST(Copies, OfAPrivateRunArePrivate) {
  namespace fs = std::filesystem;
  const Training training;
  ASSERT_EQ(training.Run("steps=30").exit_code, 0);
  fs::permissions(training.dir(), fs::perms::owner_all);
  fs::permissions(training.CheckpointFile(30), fs::perms::owner_read | fs::perms::owner_write);
  const std::string mirror = training.Beside("mirror");
  ASSERT_EQ(training.Run("", {{"RELIGHT_MIRROR", mirror}}).exit_code, 0);
  for (const std::string& path :
       {mirror, mirror + "/checkpoints/step-000000030/rank-0.safetensors"}) {
    EXPECT_EQ(fs::status(path).permissions() & ~fs::perms::owner_all, fs::perms::none) << path;
  }
}

TEST(EndedRun, IsNotPassedOffAsTheResultOfOtherArguments) {
  for (const char* loop : {"", "alone", "loop=own", "loop=epochs", "break=19"}) {
    for (const bool new_machine : {false, true}) {
      SCOPED_TRACE(loop);
      const Training training(loop);
      Environment environment = {{"RELIGHT_MIRROR", training.Beside("mirror")}};
      const std::string digest = training.Run("rate=1", environment).digest;
      if (new_machine) std::filesystem::remove_all(training.dir());

      for (int times = 0; times < 2; ++times) {
        const Trained refused = training.Run("rate=2", environment);
        EXPECT_EQ(refused.exit_code, 65) << refused;
        EXPECT_EQ(refused.digest, "");
        for (const char* part : {"rate=2", "RELIGHT_FRESH=1", "RELIGHT_ALLOW_CHANGES=1"})
          EXPECT_CONTAINS(refused.err, part);
      }
      EXPECT_EQ(training.Run("rate=1", environment).digest, digest);
      environment["RELIGHT_ALLOW_CHANGES"] = "1";
      EXPECT_EQ(training.Run("rate=2", environment).digest, digest);
    }
  }
}

TEST(EndedRun, IsNotPassedOffAsTheResultOfAnotherProgram) {
  const Training training;
  std::vector<std::string> command = training.Command();
  command.insert(command.begin(), {Built("bin/relight"), "run", "--"});
  ASSERT_EQ(RunCommand(command).exit_code, 0);

  const std::string rebuilt = training.Beside("rebuilt");
  WriteFile(rebuilt, ReadFile(command[3]) + "more");
  std::filesystem::permissions(rebuilt, std::filesystem::perms::owner_all);
  const std::string libraries = std::filesystem::path(Built("lib/librelight.so")).parent_path();
  command[3] = rebuilt;
  const Outcome refused = RunCommand(command, {{"LD_LIBRARY_PATH", libraries}});
  EXPECT_EQ(refused.exit_code, 65) << refused.err;
  for (const char* part : {"another program", "--fresh", "--allow-changes"})
    EXPECT_CONTAINS(refused.err, part);
}

TEST(EndedRun, RefusesATotalBelowItsStep) {
  for (const auto& [loop, less] : {std::pair("", "steps=59"), {"loop=epochs", "epochs=5"}}) {
    const Training training(loop);
    ASSERT_EQ(training.Run().exit_code, 0);
    const Trained refused = training.Run(less, {{"RELIGHT_ALLOW_CHANGES", "1"}});
    EXPECT_EQ(refused.exit_code, 65) << refused;
    EXPECT_CONTAINS(refused.err, "is asked for only");
  }
}

TEST(UnfinishedRun, ResumesUnderOtherArgumentsAndSaysSoOnANewMachineToo) {
  const Training training;
  const std::string mirror = training.Beside("mirror");
  ASSERT_EQ(
      training.Run("job=1", {{"RELIGHT_MIRROR", mirror}, {"RELIGHT_STOP_AT_STEP", "30"}}).exit_code,
      75);
  std::filesystem::remove_all(training.dir());
  const Trained trained = training.Run("job=2", {{"RELIGHT_MIRROR", mirror}});
  EXPECT_CONTAINS(trained.err, "the arguments have changed");
  EXPECT_CONTAINS(trained.out, "restored 30\n");
  EXPECT_EQ(trained.digest, training.Undisturbed());
}

}  // namespace
}  // namespace relight::test
