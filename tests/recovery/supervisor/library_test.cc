// Programs that use the library.
#include <algorithm>
#include <filesystem>

#include "tests/support/training.h"

namespace relight::test {
namespace {

class Library : public SupervisorTest {
 protected:
  Library() : SupervisorTest("steps=40 step_us=2000 announce quiet --snapshot-every=1") {}

  // Waits for it to be inside a step, where it stays until Go.
  bool Pauses(Child& child) const {
    return Eventually([&] { return Exists(folder_ / "paused") || child.Ended(); }) &&
           !child.Ended();
  }
  std::string OutputAfterOneRestart() const {
    return "attempt 1 begins\nattempt 2 resumes\ndigest " + Undisturbed() + "\n";
  }
  void Go() const { WriteFile(folder_ / "go", ""); }
  bool StandbyStarts() const {
    return Eventually([&] { return Exists(folder_ / "standby"); });
  }
};

TEST_F(Library, RecoversAndRecordsTheCost) {
  const Outcome outcome = Execute(Command(), {{"RELIGHT_INJECT", "illegal_address@20"}});
  EXPECT_EXIT_CODE(outcome, 0);
  EXPECT_EQ(outcome.out, OutputAfterOneRestart());
  EXPECT_EQ(LastFault().step(), 20);
  EXPECT_EQ(Last(pb::Event::kFailed).failed().delay_seconds(), 0);
  const pb::Event::Restored restored = LastRestore();
  EXPECT_EQ(restored.tier(), pb::HOST);
  EXPECT_GT(restored.recovery_ms(), 0);
  EXPECT_EQ(Last(pb::Event::kSaved).saved().id().step(), 40);
  EXPECT_EQ(LastEnd().step(), 40);
}

TEST_F(Library, IsRecognizedUnderPlainRelightRunBehindAWrapper) {
  Words command = {Built("bin/relight"), "run", "--inject", "kill@20", "--", "sh", "-c",
                   "\"$@\"; exit $?",    "sh"};
  for (const std::string& word : Command()) command.push_back(word);
  const Outcome outcome = Execute(command);
  EXPECT_TRUE(HasUndisturbedBits(outcome));
  EXPECT_EQ(LastFault().kind(), pb::KILLED);
  EXPECT_EQ(Events(pb::Event::kStarted).size(), 1);
  EXPECT_FALSE(Exists(folder_ / ".relight"));
}

TEST_F(Library, FlagsAndVariablesBeatTheProgramsSettings) {
  const Outcome outcome = Execute(
      Relight({"--keep-last", "2"}, Command("dir=other --keep-last=9 --checkpoint-every=7")),
      {{"RELIGHT_CHECKPOINT_EVERY", "10"}, {"RELIGHT_KEEP_LAST", "8"}});
  EXPECT_EXIT_CODE(outcome, 0);
  EXPECT_FALSE(Exists(folder_ / "other"));
  const pb::Event::Saved saved = Last(pb::Event::kSaved).saved();
  ASSERT_EQ(saved.kept_size(), 2);
  EXPECT_EQ(Events(pb::Event::kSaved).front().saved().id().step(), 10);
}

TEST_F(Library, ARefusalFixesTheExitCodeAndIsSaidOnce) {
  const Outcome outcome = Execute(Command("--keep-lats=2"));
  EXPECT_EXIT_CODE(outcome, 64);
  EXPECT_CONTAINS(outcome.err, "Did you mean keep-last?");
  EXPECT_EQ(std::count(outcome.err.begin(), outcome.err.end(), '\n'), 1) << outcome.err;
  EXPECT_EQ(Attempts(), 1);
}

TEST_F(Library, AnExitCodeThatAWrapperHidesIsPassedOn) {
  Words command = Shell(R"("$@" | cat)");
  for (const std::string& word : Command("exit=7")) command.push_back(word);
  const Outcome outcome = Execute(Relight({}, command));
  EXPECT_EXIT_CODE(outcome, 3);
  EXPECT_EQ(Attempts(), 1);
  EXPECT_EQ(LastEnd().state(), pb::Event::Ended::FAILED);
  EXPECT_EQ(Last(pb::Event::kProgress).progress().step(), 7);
}

TEST_F(Library, AFinishedRunSaysSoAndFreshStartsOverOnce) {
  EXPECT_EXIT_CODE(Execute(Command()), 0);
  EXPECT_CONTAINS(Execute(Command()).err, "already finished");
  const Outcome fresh = Execute(Command(), {{"RELIGHT_FRESH", "1"}, {"RELIGHT_INJECT", "segv@20"}});
  EXPECT_EQ(fresh.out, OutputAfterOneRestart()) << fresh.err;
  EXPECT_EQ(Events(pb::Event::kStarted).size(), 1);
  EXPECT_TRUE(Exists(folder_ / "run/set-aside"));
}

TEST_F(Library, WhatActsOnceDoesNotActAgainOnANewMachine) {
  EXPECT_EXIT_CODE(Run("--mirror=m --keep-every=5"), 0);
  for (const std::string once : {"--fresh=1", "--resume-step=5"}) {
    const Words command = Command("--mirror=m --keep-every=5 " + once);
    const auto on_a_new_machine = [&](const Environment& variables) {
      std::filesystem::remove_all(dir());
      return Execute(command, variables);
    };
    EXPECT_EXIT_CODE(on_a_new_machine({{"RELIGHT_STOP_AT_STEP", "20"}}), 75);
    EXPECT_EXIT_CODE(on_a_new_machine({{"RELIGHT_STOP_AT_STEP", "30"}}), 75);
    EXPECT_EQ(Restores(), Words{"mirror@20"}) << once;
    EXPECT_TRUE(HasUndisturbedBits(on_a_new_machine({})));
    EXPECT_EQ(Restores(), Words{"mirror@30"}) << once;
    // The run has finished, so it acts again.
    EXPECT_TRUE(HasUndisturbedBits(on_a_new_machine({})));
    EXPECT_EQ(Restores(), once == "--fresh=1" ? Words{} : Words{"mirror@5"});
  }
}

TEST_F(Library, WhatActsOnceDoesNotActAgainOnAMachineWithAnOlderDirectory) {
  for (const std::string once : {"--fresh=1", "--resume-step=5"}) {
    std::filesystem::remove_all(dir());
    std::filesystem::remove_all(folder_ / "m");
    EXPECT_EXIT_CODE(Run("--mirror=m --keep-every=5"), 0);
    std::filesystem::rename(dir(), folder_ / "older");
    const Words command = Command("--mirror=m --keep-every=5 " + once);
    EXPECT_EXIT_CODE(Execute(command, {{"RELIGHT_STOP_AT_STEP", "20"}}), 75);
    std::filesystem::remove_all(dir());
    std::filesystem::rename(folder_ / "older", dir());
    EXPECT_EXIT_CODE(Execute(command, {{"RELIGHT_STOP_AT_STEP", "30"}}), 75);
    EXPECT_TRUE(HasUndisturbedBits(Execute(command)));
    EXPECT_EQ(Restores(), (Words{"mirror@20", "disk@30"})) << once;
  }
}

TEST_F(Library, AProgramsResumeStepActsOnceWithTheCommandsMirror) {
  const Words flags = {"--dir", dir(), "--mirror", "m", "--keep-every", "5"};
  EXPECT_EXIT_CODE(Execute(Relight(flags, Command(""))), 0);
  const Words command = Relight(flags, Command("--resume-step=5"));
  EXPECT_EXIT_CODE(Execute(command, {{"RELIGHT_STOP_AT_STEP", "20"}}), 75);
  std::filesystem::remove_all(dir());
  EXPECT_TRUE(HasUndisturbedBits(Execute(command)));
  EXPECT_EQ(Restores(), Words{"mirror@20"});
}

TEST_F(Library, WhatActsOnceDoesNotActAgainAfterANewMachineFailedToStart) {
  EXPECT_EXIT_CODE(Run("--mirror=m --keep-every=5"), 0);
  for (const std::string once : {"--fresh=1", "--resume-step=5"}) {
    // The command opens the directory before it hears of the mirror.
    const Words flags = {once.substr(0, once.find("=1"))};
    const Words command = Relight(flags, Command("--mirror=m --keep-every=5"));
    EXPECT_EXIT_CODE(Execute(command, {{"RELIGHT_STOP_AT_STEP", "20"}}), 75);
    std::filesystem::remove_all(dir());
    EXPECT_EXIT_CODE(Execute(Relight(flags, {"./typo"})), 127);
    const Outcome outcome = Execute(command);
    EXPECT_TRUE(HasUndisturbedBits(outcome));
    EXPECT_EQ(Restores(), Words{"mirror@20"}) << once;
    EXPECT_CONTAINS(outcome.err, "m/run.pb");
  }
}

TEST_F(Library, AnotherExperimentsFreshDoesNotJoinAnInterruptedRun) {
  const Words command = Command("--mirror=m --fresh=1");
  EXPECT_EXIT_CODE(Execute(command, {{"RELIGHT_STOP_AT_STEP", "20"}}), 75);
  EXPECT_EXIT_CODE(Execute(command, {{"RELIGHT_DIR", "other"}}), 65);
}

TEST_F(Library, AnInjectionFiresOncePerRunDirectory) {
  const Environment drill = {{"RELIGHT_INJECT", "segv@5"}};
  EXPECT_EXIT_CODE(Execute(Command("--max-restarts=0"), drill), 70);
  EXPECT_EXIT_CODE(Execute(Command("--max-restarts=0"), drill), 0);
  EXPECT_EQ(Events(pb::Event::kInjected).size(), 1);
}

TEST_F(Library, AUserErrorStillSavesTheNewestState) {
  EXPECT_EXIT_CODE(Execute(Command("exit=20")), 3);
  EXPECT_EQ(Attempts(), 1);
  EXPECT_GT(LastEnd().step(), 0);
}

TEST_F(Library, AFaultThatComesBackGetsEachAnswerInTurn) {
  const Outcome outcome = Execute(Command("--checkpoint-every=5 --inject=illegal_address@22!"));
  EXPECT_EXIT_CODE(outcome, 70);
  EXPECT_EQ(Answers(), (std::vector{Failed::RESTART, Failed::RESTART_FROM_OLDER, Failed::DIAGNOSE,
                                    Failed::STOP}));
  const std::vector<pb::Event> restores = Events(pb::Event::kRestored);
  ASSERT_EQ(restores.size(), 4);
  EXPECT_LT(restores[2].restored().id().step(), restores[1].restored().id().step());
  EXPECT_EQ(Faults(), Words(4, "crash@22"));
  EXPECT_EQ(LastEnd().state(), pb::Event::Ended::GAVE_UP);
  EXPECT_CONTAINS(outcome.err, "to reproduce it: ");
}

TEST_F(Library, NothingIsPrunedUntilTheRunIsPastTheFault) {
  EXPECT_EXIT_CODE(
      Execute(Command("--checkpoint-every=10 --keep-last=1 --max-restarts=0 --inject=segv@15")),
      70);
  EXPECT_EQ(Last(pb::Event::kSaved).saved().kept_size(), 2);
  EXPECT_EXIT_CODE(Execute(Command("--keep-last=1 --inject=segv@25")), 0);
  EXPECT_EQ(Last(pb::Event::kSaved).saved().kept_size(), 1);
}

TEST_F(Library, AWildWriteOverTheSharedProgressIsNotBelieved) {
  const Outcome outcome = Execute(Command("kill=20 spared_attempt=2 wild_write"));
  EXPECT_CONTAINS(outcome.out, "planted wild_write");
  EXPECT_TRUE(HasUndisturbedBits(outcome));
  EXPECT_LE(LastFault().step(), 20);
  for (const pb::Event& event : Events(pb::Event::kProgress)) {
    EXPECT_LE(event.progress().step(), 40);
    EXPECT_LT(event.progress().trained_seconds(), 1e6);
  }
}

TEST_F(Library, AFaultThatHidesFromTheDiagnosticRerunStillEndsTheRun) {
  const Outcome outcome = Execute(Command("kill=20 spared_attempt=4"));
  EXPECT_EXIT_CODE(outcome, 70);
  EXPECT_EQ(Faults(), Words(4, "killed@20"));
  EXPECT_EQ(Attempts(), 5);
}

TEST_F(Library, DiagnoseRunsOnceAndSavesNothing) {
  EXPECT_EXIT_CODE(Execute(Relight({"--diagnose"}, Command("kill=20"))), 70);
  EXPECT_EXIT_CODE(Execute(Relight({"--diagnose"}, Command("--checkpoint-every=5"))), 0);
  EXPECT_EQ(Attempts(), 2);
  EXPECT_FALSE(Exists(folder_ / "run/checkpoints"));
}

TEST_F(Library, SkipsStayWithinTheBudgetAcrossCommands) {
  const Words command = Command("--skip-budget=1 --inject=device_assert@10!,device_assert@20!");
  EXPECT_EXIT_CODE(Execute(command), 70);
  EXPECT_EXIT_CODE(Execute(command), 70);
  ASSERT_EQ(Events(pb::Event::kSkipped).size(), 1);
  EXPECT_TRUE(HasUndisturbedBits(Execute(command, {{"RELIGHT_SKIP_BUDGET", "2"}}), "omit=10,20"));
}

TEST_F(Library, AFaultAfterTheLoopRunsThatCodeAgain) {
  const Outcome outcome = Execute(Command("crash_after=40"));
  EXPECT_TRUE(HasUndisturbedBits(outcome));
  EXPECT_EQ(LastRestore().id().step(), 40);
}

TEST_F(Library, NonFiniteStateIsRolledBack) {
  const Outcome outcome = Execute(Command("--inject=nan@20"));
  EXPECT_TRUE(HasUndisturbedBits(outcome));
  EXPECT_EQ(LastFault().kind(), pb::NON_FINITE);
  EXPECT_LE(LastRestore().id().step(), 20);
}

TEST_F(Library, OutOfMemoryMovesTheStateToDisk) {
  const Outcome outcome = Execute(Command("--inject=oom@20"));
  EXPECT_TRUE(HasUndisturbedBits(outcome));
  EXPECT_EQ(LastRestore().tier(), pb::DISK);
}

TEST_F(Library, AHangIsEndedButSuspendedSilenceIsNot) {
  const Outcome outcome = Execute(Command("--hang-timeout=1.5 --inject=hang@10 idle=30"));
  EXPECT_TRUE(HasUndisturbedBits(outcome));
  ASSERT_EQ(Answers().size(), 1);
  EXPECT_EQ(LastFault().kind(), pb::HANG);
  EXPECT_EQ(LastFault().step(), 10);
}

TEST_F(Library, EveryStopSignalSavesAndSkipsTheCodeAfterTheLoop) {
  int64_t step = 0;
  for (const int signal : {SIGTERM, SIGUSR1, SIGUSR2, SIGHUP, SIGINT}) {
    Child child = Start("steps=1000000000 pause=" + std::to_string(step + 5));
    ASSERT_TRUE(Pauses(child));
    signal == SIGUSR2 ? child.SignalGroup(signal) : child.Signal(signal);
    Go();
    const Outcome outcome = child.Wait();
    EXPECT_EXIT_CODE(outcome, signal == SIGINT ? 130 : 75);
    EXPECT_LACKS(outcome.out, "digest");
    EXPECT_EQ(LastRestore().id().step(), step);
    EXPECT_GT(LastEnd().step(), step + 5);
    step = LastEnd().step();
    for (const char* file : {"paused", "go"}) std::filesystem::remove(folder_ / file);
  }
}

TEST_F(Library, AStopSavesEvenIfTheStepNeverEnds) {
  Child child = Start("pause=30 --grace=0.5");
  ASSERT_TRUE(Pauses(child));
  child.Signal(SIGTERM);
  EXPECT_EXIT_CODE(child.Wait(), 75);
  EXPECT_GT(LastEnd().step(), 0);
}

TEST_F(Library, AFailedSaveDoesNotStopTrainingButAFailedFinalSaveExits74) {
  Child child = Start("pause=30 --checkpoint-every=20 steps=45");
  ASSERT_TRUE(Pauses(child));
  ASSERT_TRUE(Eventually([&] { return !Events(pb::Event::kSaved).empty(); }));
  std::filesystem::rename(folder_ / "run/checkpoints", folder_ / "moved");
  WriteFile(folder_ / "run/checkpoints", "in the way");
  Go();
  const Outcome outcome = child.Wait();
  EXPECT_EXIT_CODE(outcome, 74);
  EXPECT_CONTAINS(outcome.out, "digest " + Undisturbed("steps=45"));
  EXPECT_EQ(LastEnd().step(), 20);
}

TEST_F(Library, AStopThatCannotSaveExits74WhoeverWrites) {
  for (const std::string slots : {"", "--host-slots=0"}) {
    for (const char* file : {"run", "paused", "go"}) std::filesystem::remove_all(folder_ / file);
    Child child = Start("pause=30 steps=1000000000 " + slots);
    ASSERT_TRUE(Pauses(child));
    WriteFile(folder_ / "run/checkpoints", "in the way");
    child.Signal(SIGTERM);
    Go();
    const Outcome outcome = child.Wait();
    EXPECT_EXIT_CODE(outcome, 74);
    EXPECT_CONTAINS(LastEnd().message(), "run/checkpoints");
  }
}

TEST_F(Library, AFailedSaveIsRetried) {
  Child child = Start("pause=30");
  ASSERT_TRUE(Pauses(child));
  WriteFile(folder_ / "run/checkpoints", "in the way");
  Go();
  ASSERT_TRUE(Eventually([&] { return !Events(pb::Event::kSaveFailed).empty(); }));
  std::filesystem::remove(folder_ / "run/checkpoints");
  EXPECT_EXIT_CODE(child.Wait(), 0);
  EXPECT_EQ(Last(pb::Event::kSaved).saved().id().step(), 40);
}

TEST_F(Library, ResumesFromAMirrorNamedInCodeOnANewMachine) {
  const ScratchDir drive;
  EXPECT_EXIT_CODE(Execute(Command("--stop-at-step=25 --mirror=" + drive / "m")), 75);
  EXPECT_EQ(Last(pb::Event::kMirrored).mirrored().step(), 25);
  std::filesystem::remove_all(folder_ / "run");
  const Outcome outcome = Execute(Command("--mirror=" + drive / "m"));
  EXPECT_TRUE(HasUndisturbedBits(outcome));
  EXPECT_EQ(LastRestore().tier(), pb::MIRROR);
}

TEST_F(Library, AMirrorThatDropsIsReportedAndNotWrittenInto) {
  std::filesystem::create_directory(folder_ / "drive");
  Child child = Start("pause=30 --mirror=drive/m");
  ASSERT_TRUE(Pauses(child));
  std::filesystem::rename(folder_ / "drive", folder_ / "dropped");
  Go();
  const Outcome outcome = child.Wait();
  EXPECT_EXIT_CODE(outcome, 74);
  EXPECT_NE(Last(pb::Event::kMirrored).mirrored().error(), "");
  EXPECT_FALSE(Exists(folder_ / "drive"));
}

TEST_F(Library, WorkersNeverRunWithSkipAbort) {
  EXPECT_CONTAINS(
      Execute(Command(), {{"CUDA_COREDUMP_GENERATION_FLAGS", "skip_abort,skip_local_memory"}}).out,
      "begins with skip_local_memory\n");
}

TEST_F(Library, AStandbyIsSilentUntilItTakesOverAndIsThenReplaced) {
  Child child = Start("pause=30 --standby=1 steps=1000000000 --inject=illegal_address@32");
  ASSERT_TRUE(Pauses(child));
  ASSERT_TRUE(StandbyStarts());
  EXPECT_LACKS(child.out(), "attempt 2");
  std::filesystem::remove(folder_ / "standby");
  Go();
  ASSERT_TRUE(child.WaitForOutput("attempt 2 resumes"));
  ASSERT_TRUE(StandbyStarts());
  child.Signal(SIGTERM);
  const Outcome outcome = child.Wait();
  EXPECT_EXIT_CODE(outcome, 75);
  EXPECT_TRUE(Last(pb::Event::kLaunched).launched().from_standby());
  EXPECT_LACKS(outcome.out, "attempt 3");
  EXPECT_TRUE(HasEnded("standby"));
}

TEST_F(Library, AStandbysDeathDoesNotHarmTheRun) {
  Child child = Start("pause=30 --standby=1 standby_dies --inject=segv@32");
  ASSERT_TRUE(Pauses(child));
  ASSERT_TRUE(child.WaitForOutput("the standby exited with code 5"));
  Go();
  EXPECT_TRUE(HasUndisturbedBits(child.Wait()));
  EXPECT_EQ(Answers().size(), 1);
}

TEST_F(Library, AStandbyThatCannotTakeOverCostsNoRestart) {
  Child child = Start("pause=30 --standby=1 die_restoring_in=2 --max-restarts=1 --inject=kill@32");
  ASSERT_TRUE(Pauses(child));
  ASSERT_TRUE(StandbyStarts());
  Go();
  const Outcome outcome = child.Wait();
  EXPECT_TRUE(HasUndisturbedBits(outcome));
  EXPECT_CONTAINS(outcome.err, "the standby could not take over");
}

}  // namespace
}  // namespace relight::test
