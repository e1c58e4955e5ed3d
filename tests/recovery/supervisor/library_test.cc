// Programs that use the library.
#include <algorithm>
#include <filesystem>

#include "tests/recovery/supervisor/fixture.h"

namespace relight::test {
namespace {

constexpr char kRightSum[] = "sum 780\n";

class Library : public SupervisorTest {
 protected:
  static Words Trainer(Words arguments = {}) {
    arguments.insert(arguments.begin(),
                     {Built("tests/recovery/supervisor/trainer"), "snapshot-every=1"});
    return arguments;
  }
  // Started, and waiting inside step 30.
  std::unique_ptr<Child> Paused(Words arguments = {}) {
    arguments.emplace_back("pause-at=30");
    auto child = std::make_unique<Child>(Trainer(arguments), Environment(), dir_.path());
    EXPECT_TRUE(child->WaitForOutput("paused")) << child->err();
    return child;
  }
  void Go() const { WriteFile(dir_ / "go", ""); }
  bool StandbyStarts() const {
    return Eventually([&] { return Exists(dir_ / "standby"); });
  }
};

TEST_F(Library, RecoversAndRecordsTheCost) {
  const Outcome outcome = Execute(Trainer(), {{"RELIGHT_INJECT", "illegal_address@20"}});
  EXPECT_EXIT_CODE(outcome, 0);
  EXPECT_EQ(outcome.out, std::string("attempt 1 begins\nattempt 2 resumes\n") + kRightSum);
  EXPECT_EQ(Last(pb::Event::kFailed).failed().fault().step(), 20);
  EXPECT_EQ(Last(pb::Event::kFailed).failed().delay_seconds(), 0);
  const pb::Event::Restored restored = Last(pb::Event::kRestored).restored();
  EXPECT_EQ(restored.tier(), pb::HOST);
  EXPECT_GT(restored.recovery_ms(), 0);
  EXPECT_EQ(Last(pb::Event::kSaved).saved().id().step(), 40);
  EXPECT_EQ(Last(pb::Event::kEnded).ended().step(), 40);
}

TEST_F(Library, IsRecognizedUnderPlainRelightRunBehindAWrapper) {
  Words command = {Built("bin/relight"), "run", "--inject", "kill@20", "--", "sh", "-c",
                   "\"$@\"; exit $?",    "sh"};
  for (const std::string& word : Trainer()) command.push_back(word);
  const Outcome outcome = Execute(command);
  EXPECT_CONTAINS(outcome.out, kRightSum) << outcome.err;
  EXPECT_EQ(Last(pb::Event::kFailed).failed().fault().kind(), pb::KILLED);
  EXPECT_EQ(Events(pb::Event::kStarted).size(), 1);
  EXPECT_FALSE(Exists(dir_ / ".relight"));
}

TEST_F(Library, FlagsAndVariablesBeatTheProgramsSettings) {
  const Outcome outcome = Execute(
      Relight({"--keep-last", "2"}, Trainer({"dir=other", "keep-last=9", "checkpoint-every=7"})),
      {{"RELIGHT_CHECKPOINT_EVERY", "10"}, {"RELIGHT_KEEP_LAST", "8"}});
  EXPECT_EXIT_CODE(outcome, 0);
  EXPECT_FALSE(Exists(dir_ / "other"));
  const pb::Event::Saved saved = Last(pb::Event::kSaved).saved();
  ASSERT_EQ(saved.kept_size(), 2);
  EXPECT_EQ(Events(pb::Event::kSaved).front().saved().id().step(), 10);
}

TEST_F(Library, ARefusalFixesTheExitCodeAndIsSaidOnce) {
  const Outcome outcome = Execute(Trainer({"keep-lats=2"}));
  EXPECT_EXIT_CODE(outcome, 64);
  EXPECT_CONTAINS(outcome.err, "Did you mean keep-last?");
  EXPECT_EQ(std::count(outcome.err.begin(), outcome.err.end(), '\n'), 1) << outcome.err;
  EXPECT_EQ(Attempts(), 1);
}

TEST_F(Library, AnExitCodeThatAWrapperHidesIsPassedOn) {
  Words command = Shell(R"("$@" | cat)");
  for (const std::string& word : Trainer({"exit-at=7"})) command.push_back(word);
  const Outcome outcome = Execute(Relight({}, command));
  EXPECT_EXIT_CODE(outcome, 3);
  EXPECT_EQ(Attempts(), 1);
  EXPECT_CONTAINS(outcome.err, "in mid-training, at step 7");
}

TEST_F(Library, AFinishedRunSaysSoAndFreshStartsOverOnce) {
  EXPECT_EXIT_CODE(Execute(Trainer()), 0);
  EXPECT_CONTAINS(Execute(Trainer()).err, "already finished");
  const Outcome fresh = Execute(Trainer(), {{"RELIGHT_FRESH", "1"}, {"RELIGHT_INJECT", "segv@20"}});
  EXPECT_EQ(fresh.out, std::string("attempt 1 begins\nattempt 2 resumes\n") + kRightSum)
      << fresh.err;
  EXPECT_EQ(Events(pb::Event::kStarted).size(), 1);
  EXPECT_TRUE(Exists(dir_ / "run/set-aside"));
}

TEST_F(Library, AnInjectionFiresOncePerRunDirectory) {
  const Environment drill = {{"RELIGHT_INJECT", "segv@5"}};
  EXPECT_EXIT_CODE(Execute(Trainer({"max-restarts=0"}), drill), 70);
  EXPECT_EXIT_CODE(Execute(Trainer({"max-restarts=0"}), drill), 0);
  EXPECT_EQ(Events(pb::Event::kInjected).size(), 1);
}

TEST_F(Library, AUserErrorStillSavesTheNewestState) {
  EXPECT_EXIT_CODE(Execute(Trainer({"exit-at=20"})), 3);
  EXPECT_EQ(Attempts(), 1);
  EXPECT_GT(Last(pb::Event::kEnded).ended().step(), 0);
}

TEST_F(Library, AFaultThatComesBackGetsEachAnswerInTurn) {
  const Outcome outcome = Execute(Trainer({"checkpoint-every=5", "inject=illegal_address@22!"}));
  EXPECT_EXIT_CODE(outcome, 70);
  EXPECT_EQ(Answers(), (std::vector{Failed::RESTART, Failed::RESTART_FROM_OLDER, Failed::DIAGNOSE,
                                    Failed::STOP}));
  const std::vector<pb::Event> restores = Events(pb::Event::kRestored);
  ASSERT_EQ(restores.size(), 4);
  EXPECT_LT(restores[2].restored().id().step(), restores[1].restored().id().step());
  EXPECT_CONTAINS(outcome.err, "4 attempts in a row failed without getting past step 22");
  EXPECT_CONTAINS(outcome.err, "to reproduce it: ");
}

TEST_F(Library, NothingIsPrunedUntilTheRunIsPastTheFault) {
  const Words settings = {"checkpoint-every=10", "keep-last=1", "max-restarts=0", "inject=segv@15"};
  EXPECT_EXIT_CODE(Execute(Trainer(settings)), 70);
  EXPECT_EQ(Last(pb::Event::kSaved).saved().kept_size(), 2);
  EXPECT_EXIT_CODE(Execute(Trainer({"keep-last=1", "inject=segv@25"})), 0);
  EXPECT_EQ(Last(pb::Event::kSaved).saved().kept_size(), 1);
}

TEST_F(Library, AWildWriteOverTheSharedProgressIsNotBelieved) {
  const Outcome outcome = Execute(Trainer({"crash-at=20", "spared-attempt=2", "wild-write=1"}));
  EXPECT_CONTAINS(outcome.out, "wrote over the board");
  EXPECT_CONTAINS(outcome.out, kRightSum) << outcome.err;
  EXPECT_LE(Last(pb::Event::kFailed).failed().fault().step(), 20);
  for (const pb::Event& event : Events(pb::Event::kProgress))
    EXPECT_LE(event.progress().step(), 40);
}

TEST_F(Library, AFaultThatHidesFromTheDiagnosticRerunStillEndsTheRun) {
  const Outcome outcome = Execute(Trainer({"crash-at=20", "spared-attempt=4"}));
  EXPECT_EXIT_CODE(outcome, 70);
  EXPECT_CONTAINS(outcome.err, "did not come back");
  EXPECT_EQ(Attempts(), 5);
}

TEST_F(Library, DiagnoseRunsOnceAndSavesNothing) {
  EXPECT_EXIT_CODE(Execute(Relight({"--diagnose"}, Trainer({"crash-at=20"}))), 70);
  EXPECT_EXIT_CODE(Execute(Relight({"--diagnose"}, Trainer({"checkpoint-every=5"}))), 0);
  EXPECT_EQ(Attempts(), 2);
  EXPECT_FALSE(Exists(dir_ / "run/checkpoints"));
}

TEST_F(Library, SkipsStayWithinTheBudgetAcrossCommands) {
  const Words command = Trainer({"skip-budget=1", "inject=device_assert@10!,device_assert@20!"});
  EXPECT_EXIT_CODE(Execute(command), 70);
  EXPECT_EXIT_CODE(Execute(command), 70);
  ASSERT_EQ(Events(pb::Event::kSkipped).size(), 1);
  EXPECT_CONTAINS(Execute(command, {{"RELIGHT_SKIP_BUDGET", "2"}}).out, "sum 750\n");
}

TEST_F(Library, AFaultAfterTheLoopRunsThatCodeAgain) {
  const Outcome outcome = Execute(Trainer({"crash-after-loop=1"}));
  EXPECT_CONTAINS(outcome.out, kRightSum) << outcome.err;
  EXPECT_EQ(Last(pb::Event::kRestored).restored().id().step(), 40);
}

TEST_F(Library, NonFiniteStateIsRolledBack) {
  const Outcome outcome = Execute(Trainer({"inject=nan@20"}));
  EXPECT_CONTAINS(outcome.out, kRightSum) << outcome.err;
  EXPECT_EQ(Last(pb::Event::kFailed).failed().fault().kind(), pb::NON_FINITE);
  EXPECT_LE(Last(pb::Event::kRestored).restored().id().step(), 20);
}

TEST_F(Library, OutOfMemoryMovesTheStateToDisk) {
  const Outcome outcome = Execute(Trainer({"inject=oom@20"}));
  EXPECT_CONTAINS(outcome.out, kRightSum) << outcome.err;
  EXPECT_EQ(Last(pb::Event::kRestored).restored().tier(), pb::DISK);
}

TEST_F(Library, AHangIsEndedButSuspendedSilenceIsNot) {
  const Outcome outcome = Execute(Trainer({"hang-timeout=1.5", "inject=hang@10", "idle-at=30"}));
  EXPECT_CONTAINS(outcome.out, kRightSum) << outcome.err;
  ASSERT_EQ(Answers().size(), 1);
  EXPECT_EQ(Last(pb::Event::kFailed).failed().fault().kind(), pb::HANG);
  EXPECT_EQ(Last(pb::Event::kFailed).failed().fault().step(), 10);
}

TEST_F(Library, EveryStopSignalSavesAndSkipsTheCodeAfterTheLoop) {
  int64_t step = 0;
  for (const int signal : {SIGTERM, SIGUSR1, SIGUSR2, SIGHUP, SIGINT}) {
    Child child(Trainer({"steps=1000000000", "pause-at=" + std::to_string(step + 5)}), {},
                dir_.path());
    ASSERT_TRUE(child.WaitForOutput("paused"));
    signal == SIGUSR2 ? child.SignalGroup(signal) : child.Signal(signal);
    Go();
    const Outcome outcome = child.Wait();
    EXPECT_EXIT_CODE(outcome, signal == SIGINT ? 130 : 75);
    EXPECT_LACKS(outcome.out, "sum ");
    EXPECT_EQ(Last(pb::Event::kRestored).restored().id().step(), step);
    EXPECT_GT(Last(pb::Event::kEnded).ended().step(), step + 5);
    step = Last(pb::Event::kEnded).ended().step();
    std::filesystem::remove(dir_ / "go");
  }
}

TEST_F(Library, AStopSavesEvenIfTheStepNeverEnds) {
  const auto child = Paused({"grace=0.5"});
  child->Signal(SIGTERM);
  EXPECT_EXIT_CODE(child->Wait(), 75);
  EXPECT_GT(Last(pb::Event::kEnded).ended().step(), 0);
}

TEST_F(Library, AFailedSaveDoesNotStopTrainingButAFailedFinalSaveExits74) {
  const auto child = Paused({"checkpoint-every=20", "steps=45"});
  ASSERT_TRUE(Eventually([&] { return !Events(pb::Event::kSaved).empty(); }));
  std::filesystem::rename(dir_ / "run/checkpoints", dir_ / "moved");
  WriteFile(dir_ / "run/checkpoints", "in the way");
  Go();
  const Outcome outcome = child->Wait();
  EXPECT_EXIT_CODE(outcome, 74);
  EXPECT_CONTAINS(outcome.out, "sum 990\n");
  EXPECT_CONTAINS(outcome.err, "the newest checkpoint is of step 20");
}

TEST_F(Library, AFailedSaveIsRetried) {
  const auto child = Paused();
  WriteFile(dir_ / "run/checkpoints", "in the way");
  Go();
  ASSERT_TRUE(child->WaitForOutput("will be retried"));
  std::filesystem::remove(dir_ / "run/checkpoints");
  EXPECT_EXIT_CODE(child->Wait(), 0);
  EXPECT_EQ(Last(pb::Event::kSaved).saved().id().step(), 40);
}

TEST_F(Library, ResumesFromAMirrorNamedInCodeOnANewMachine) {
  const ScratchDir drive;
  EXPECT_EXIT_CODE(Execute(Trainer({"mirror=" + drive / "m", "stop-at-step=25"})), 75);
  EXPECT_EQ(Last(pb::Event::kMirrored).mirrored().step(), 25);
  std::filesystem::remove_all(dir_ / "run");
  const Outcome outcome = Execute(Trainer({"mirror=" + drive / "m"}));
  EXPECT_CONTAINS(outcome.out, kRightSum) << outcome.err;
  EXPECT_EQ(Last(pb::Event::kRestored).restored().tier(), pb::MIRROR);
}

TEST_F(Library, AMirrorThatDropsIsReportedAndNotWrittenInto) {
  std::filesystem::create_directory(dir_ / "drive");
  const auto child = Paused({"mirror=drive/m"});
  std::filesystem::rename(dir_ / "drive", dir_ / "dropped");
  Go();
  const Outcome outcome = child->Wait();
  EXPECT_EXIT_CODE(outcome, 74);
  EXPECT_CONTAINS(outcome.err, "the mirror is left behind");
  EXPECT_FALSE(Exists(dir_ / "drive"));
}

TEST_F(Library, WorkersNeverRunWithSkipAbort) {
  EXPECT_CONTAINS(
      Execute(Trainer(), {{"CUDA_COREDUMP_GENERATION_FLAGS", "skip_abort,skip_local_memory"}}).out,
      "begins with skip_local_memory\n");
}

TEST_F(Library, AStandbyIsSilentUntilItTakesOverAndIsThenReplaced) {
  const auto child = Paused({"standby=1", "steps=1000000000", "inject=illegal_address@32"});
  ASSERT_TRUE(StandbyStarts());
  EXPECT_LACKS(child->out(), "attempt 2");
  std::filesystem::remove(dir_ / "standby");
  Go();
  ASSERT_TRUE(child->WaitForOutput("attempt 2 resumes"));
  ASSERT_TRUE(StandbyStarts());
  child->Signal(SIGTERM);
  const Outcome outcome = child->Wait();
  EXPECT_EXIT_CODE(outcome, 75);
  EXPECT_TRUE(Last(pb::Event::kLaunched).launched().from_standby());
  EXPECT_LACKS(outcome.out, "attempt 3");
  EXPECT_TRUE(HasEnded("standby"));
}

TEST_F(Library, AStandbysDeathDoesNotHarmTheRun) {
  const auto child = Paused({"standby=1", "as-standby=die", "inject=segv@32"});
  ASSERT_TRUE(child->WaitForOutput("the standby exited with code 5"));
  Go();
  EXPECT_CONTAINS(child->Wait().out, kRightSum);
  EXPECT_EQ(Answers().size(), 1);
}

TEST_F(Library, AStandbyThatCannotTakeOverCostsNoRestart) {
  const auto child =
      Paused({"standby=1", "as-standby=die-late", "max-restarts=1", "inject=kill@32"});
  ASSERT_TRUE(StandbyStarts());
  Go();
  const Outcome outcome = child->Wait();
  EXPECT_CONTAINS(outcome.out, kRightSum) << outcome.err;
  EXPECT_CONTAINS(outcome.err, "the standby could not take over");
}

}  // namespace
}  // namespace relight::test
