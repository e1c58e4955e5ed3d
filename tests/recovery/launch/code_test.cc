// A restart runs the code that was started, or none.
#include <sched.h>

#include "tests/recovery/launch/fixture.h"

namespace relight::test {
namespace {

using Code = LaunchTest;

TEST_F(Code, ARebuiltProgramDoesNotTakeOver) {
  ExpectRestarted(Bash("./train", {{"TRAINER_MEANWHILE", "mv rebuilt train"}}), "10\n");
}

TEST_F(Code, ADeletedProgramRunsAgain) {
  ExpectRestarted(Bash("PATH=$PATH:. relight run -- train", {{"TRAINER_MEANWHILE", "rm train"}}),
                  "10\n");
}

TEST_F(Code, ALinkThatLeadsToAnotherBuildIsNotFollowed) {
  ExpectRestarted(Bash("ln -s train latest; relight run -- ./latest",
                       {{"TRAINER_MEANWHILE", "ln -sf rebuilt latest"}}),
                  "10\n");
}

TEST_F(Code, BehindAWrapperARebuiltProgramStopsTheRun) {
  ExpectStoppedAtTheFault(
      Bash("relight run -- sh -c './train || exit'", {{"TRAINER_MEANWHILE", "mv rebuilt train"}}),
      "train has changed");
}

TEST_F(Code, AProgramThatAWrapperBuildsToTheSameBytesIsNoChange) {
  ExpectRestarted(Bash("relight run -- sh -c 'cp train new && mv new built && exec ./built'"),
                  "10\n");
}

TEST_F(Code, AnEditedWrapperStopsTheRun) {
  WriteProgram("job", "#!/bin/sh\nexec ./train\n");
  ExpectStoppedAtTheFault(
      Bash("relight run -- ./job", {{"TRAINER_MEANWHILE", "sed -i 's/train/train 5/' job"}}),
      "job has changed");
}

TEST_F(Code, EditedSettingsStopTheRunAndAnOutputDoesNot) {
  WriteFile(folder_ / "a.yaml", "");
  WriteFile(folder_ / "out.json", "");
  const Outcome outcome = Execute(Relight(
      {"--max-restarts", "5"},
      {"sh", "-c", "[ $RELIGHT_ATTEMPT = 1 ] && echo >>out.json || echo >>a.yaml; kill -SEGV $$",
       "sh", "--model=a.yaml", "--results", "out.json"}));
  EXPECT_EXIT_CODE(outcome, 65);
  EXPECT_EQ(Attempts(), 2U);
}

TEST_F(Code, ARebuiltLibraryStopsTheRun) {
  const std::string library = ReadFile(Built("lib/librelight.so"));
  WriteFile(folder_ / "old.so", library);
  WriteFile(folder_ / "new.so", library + "more");
  ExpectStoppedAtTheFault(Bash("relight run -- env LD_PRELOAD=./old.so ./train",
                               {{"TRAINER_MEANWHILE", "mv new.so old.so"}}),
                          "old.so has changed");
}

TEST_F(Code, AScriptWithoutTheLibraryIsNotRestartedOverAnEditedModule) {
  WriteFile(folder_ / "train.py", "import os, nets.small as net\n");
  WriteFile(folder_ / "nets/small.py", "from . import layers\n");
  WriteFile(folder_ / "nets/layers.py", "");
  WriteFile(folder_ / "plot.py", "");
  const Outcome outcome = Execute(
      Relight({"--max-restarts", "5"},
              {"sh", "-c",
               "[ $RELIGHT_ATTEMPT = 1 ] && echo >>plot.py || echo >>nets/layers.py; kill -SEGV $$",
               "train.py"}));
  EXPECT_EXIT_CODE(outcome, 65);
  EXPECT_CONTAINS(outcome.err, "nets/layers.py has changed");
  EXPECT_EQ(Attempts(), 2U);
}

TEST_F(Code, ArgumentsThatAParserTookBeforeSuperviseReachEveryAttempt) {
  ExpectRestarted(Bash("./train 2 3"), "60\n");
}

TEST_F(Code, EveryAttemptHasTheProcessorsThatOpenMpFound) {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  const Outcome outcome = Bash("./train", {{"TRAINER_OPENMP", "1"}, {"OMP_PROC_BIND", "true"}});
  if (outcome.exit_code == 2 || CPU_COUNT(&allowed) == 1) GTEST_SKIP() << "nothing to bind";
  ExpectRestarted(outcome, std::to_string(CPU_COUNT(&allowed)) + " 1 10\n");
}

TEST_F(Code, ARunOnAGpuMovesToTheCpuOnlyByANewCommand) {
  const Outcome restarted = Bash("./train", {{"TRAINER_GPU_IN", "1"}});
  EXPECT_EXIT_CODE(restarted, 78);
  EXPECT_CONTAINS(restarted.err, "trained on a GPU");
  EXPECT_EXIT_CODE(Bash("./train", {{"SLURM_RESTART_COUNT", "1"}}), 78);
  ExpectRestarted(Bash("./train"), "10\n");
}

TEST_F(Code, EveryAttemptHashesAlikeUnlessTheUserChose) {
  const std::string command = "relight run -- printenv PYTHONHASHSEED";
  EXPECT_EQ(Bash("unset PYTHONHASHSEED; " + command).out, "0\n");
  EXPECT_EQ(Bash(command, {{"PYTHONHASHSEED", "7"}}).out, "7\n");
}

}  // namespace
}  // namespace relight::test
