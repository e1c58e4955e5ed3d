// A script's own files are the user's.
#include <filesystem>

#include "tests/support/training.h"

namespace relight::test {
namespace {

using ScriptFiles = SupervisorTest;

const Words kOneFile = {"--checkpoints", "last.pt", "--resume-args", "{latest}", "--mirror", "m"};
const Words kSeries = {"--checkpoints", "out/*.pt", "--resume-args", "{latest}"};
constexpr char kWritesInTurn[] =
    "mkdir -p out; : $1; for n in $NAMES; do echo $n >out/step_$n.pt; "
    "sleep 0.05; done";

TEST_F(ScriptFiles, AnErrorThatPassesCostsNoCheckpoint) {
  ASSERT_TRUE(ExitedWith(RunScript(kSeries, kWritesInTurn, {{"NAMES", "1 2"}}), 0));
  const Outcome outcome = RunScript(kSeries, "[ $RELIGHT_ATTEMPT = 1 ] && exit 3; cat $1");
  EXPECT_EQ(outcome.out, "2\n");
  EXPECT_EQ(Answers(), std::vector{Failed::RESTART});
}

TEST_F(ScriptFiles, AnEarlierVersionIsGivenBesideTheFileAndNeverInItsPlace) {
  RunScript(kOneFile, "echo whole >last.pt; touch -d '1 hour ago' last.pt");
  RunScript(kOneFile, "cat $1; printf wh >last.pt");
  const Outcome outcome = RunScript(kOneFile, "grep whole $1");
  EXPECT_EXIT_CODE(outcome, 0);
  EXPECT_EQ(outcome.out, "whole\n");
  EXPECT_EQ(ReadFile(folder_ / "last.pt"), "wh");
}

TEST_F(ScriptFiles, OneThatStartsOverCannotDestroyTheNewest) {
  const std::string script =
      ": $1; [ $RELIGHT_ATTEMPT = 1 ] || { echo 1 >last.pt; exit; }; "
      "echo 900 >last.pt; kill -KILL $$";
  EXPECT_EXIT_CODE(RunScript(kOneFile, script), 0);
  EXPECT_EQ(ReadFile(folder_ / "run/before-restart/scripts/copy-000001/files/last.pt"), "900\n");
}

TEST_F(ScriptFiles, OneWhoseShellDropsTheArgumentsIsNeitherRestartedNorContinued) {
  const Words command = Relight(kOneFile, {"sh", "-c", "echo x >>last.pt; kill -KILL $$"});
  const Outcome first = Execute(command);
  EXPECT_EXIT_CODE(first, 137);
  EXPECT_CONTAINS(first.err, "\"$@\"");
  EXPECT_EXIT_CODE(Execute(command), 64);
  EXPECT_EQ(ReadFile(folder_ / "last.pt"), "x\n");
}

TEST_F(ScriptFiles, OneWhoseCheckpointsTheGlobMissesIsNotRestarted) {
  const Outcome outcome =
      RunScript(kSeries, "mkdir -p output; echo $1 9 >output/last.pth; kill -KILL $$");
  EXPECT_EQ(Attempts(), 1);
  EXPECT_CONTAINS(outcome.err, "output/last.pth");
}

TEST_F(ScriptFiles, TimesThatContradictTheNumbersAreRefusedUntilTheUserChooses) {
  Execute(Shell(kWritesInTurn), {{"NAMES", "1000 2000 900"}});
  const Outcome refused = RunScript(kSeries, "cat $1");
  EXPECT_EXIT_CODE(refused, 65);
  EXPECT_CONTAINS(refused.err, "out/step_2000.pt");
  Execute({"touch", "out/step_2000.pt"});
  EXPECT_EQ(RunScript(kSeries, "cat $1").out, "2000\n");
}

TEST_F(ScriptFiles, NamesThatTakeTurnsAreResumedInTheOrderThatWasSeen) {
  RunScript(kSeries, kWritesInTurn, {{"NAMES", "0 1 0"}});
  EXPECT_EQ(RunScript(kSeries, "cat $1").out, "0\n");
}

TEST_F(ScriptFiles, WhatAnAttemptWritesIsNewestWhateverItsClockSays) {
  WriteFile(folder_ / "out/a.pt", "old");
  RunScript(kSeries, "cat $1; echo new >out/b.pt; touch -d '1 day ago' out/b.pt");
  EXPECT_EQ(RunScript(kSeries, "cat $1").out, "new\n");
}

// Adds its gain until it has done 3 steps, or $STEPS.
constexpr char kTrainer[] =
    "s=0 w=0; [ -z \"$2\" ] || read s w <$2; while [ $s -lt ${STEPS:-3} ]; do "
    "s=$((s + 1)) w=$((w + $1)); echo $s $w >last.pt; done; echo $w";

class WholeRuns : public SupervisorTest {
 protected:
  WholeRuns() { WriteFile(folder_ / "train.sh", kTrainer); }

  Outcome Train(const char* gain, Words flags = {}, const Environment& environment = {}) const {
    flags.insert(flags.begin(), {Built("bin/relight"), "run", "--checkpoints", "last.pt",
                                 "--resume-args", "{latest}"});
    flags.insert(flags.end(), {"--", "sh", "train.sh", gain});
    return Execute(flags, environment);
  }
};

TEST_F(WholeRuns, AnEndedScriptIsNotPassedOffAsTheResultOfOtherArguments) {
  EXPECT_EQ(Train("1").out, "3\n");
  EXPECT_EXIT_CODE(Train("1"), 0);
  EXPECT_EXIT_CODE(Train("2"), 65);
  EXPECT_EXIT_CODE(Train("2"), 65);
  EXPECT_EXIT_CODE(Train("2", {"--allow-changes"}), 0);
  EXPECT_EXIT_CODE(Train("3", {}, {{"STEPS", "4"}}), 0);
  EXPECT_EQ(Train("2", {"--fresh"}).out, "6\n");
}

TEST_F(WholeRuns, AScriptsMirrorIsRefusedToAnotherExperiment) {
  ASSERT_EQ(Train("1", {"--dir", "a", "--mirror", "m"}).out, "3\n");
  EXPECT_EXIT_CODE(Train("2", {"--dir", "b", "--mirror", "m"}), 65);
  EXPECT_EXIT_CODE(Train("2", {"--dir", "b", "--mirror", "m", "--fresh"}), 65);
  EXPECT_FALSE(Exists(folder_ / "m/set-aside"));
}

TEST_F(WholeRuns, FreshThatSavesNothingAbandonsNothing) {
  const Words flags = {"--dir", "run", "--mirror", "m"};
  ASSERT_EQ(Train("1", flags).out, "3\n");
  EXPECT_EXIT_CODE(
      Execute(Relight({"--checkpoints", "last.pt", "--mirror", "m", "--fresh"}, {"./typo"})), 127);
  EXPECT_FALSE(Exists(folder_ / "m/set-aside"));
  EXPECT_EQ(Train("10", flags, {{"STEPS", "4"}}).out, "13\n");
}

TEST_F(WholeRuns, AMachineThatMissedAFreshStartDropsItsOldFilesAndSaysSo) {
  const auto run = [&](const char* script, const char* flag) {
    return RunScript({"--mirror", "m", "--checkpoints", "out/*", "--resume-args", "{latest}", flag},
                     script);
  };
  const auto swap_machines = [&] {
    Execute({"sh", "-c", "mkdir here; mv run out here; mv away/* .; rm -rf away; mv here away"});
  };
  run("mkdir out; echo old >out/9.pt", "--keep-last=3");
  swap_machines();
  EXPECT_EXIT_CODE(run("mkdir out; echo new >out/1.pt", "--fresh"), 0);
  swap_machines();
  const Outcome back = run("cat $1", "--keep-last=3");
  EXPECT_EQ(back.out, "new\n");
  EXPECT_CONTAINS(back.err, "started over");
  EXPECT_EQ(Execute({"sh", "-c", "cat m/scripts/*/files/*"}).out, "new\n");
}

TEST_F(ScriptFiles, FreshLeavesAScriptsFolderInTheRunDirectory) {
  WriteFile(folder_ / "run/checkpoints/7.pt", "7");
  EXPECT_EXIT_CODE(
      RunScript({"--checkpoints", "run/checkpoints/*", "--fresh"}, "echo 1 >run/checkpoints/1.pt"),
      0);
  EXPECT_EQ(ReadFile(folder_ / "run/checkpoints/7.pt"), "7");
}

}  // namespace
}  // namespace relight::test
