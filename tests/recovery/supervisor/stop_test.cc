// Stopping a command that knows nothing of Relight.
#include <ctime>
#include <filesystem>

#include "tests/support/training.h"

namespace relight::test {
namespace {

using Stop = SupervisorTest;

const std::string kWait = "echo ready; while :; do sleep 0.05; done";
const std::string kDeaf = "trap '' TERM INT; echo $$ >pid; " + kWait;

class StopSignal : public SupervisorTest, public ::testing::WithParamInterface<int> {};

TEST_P(StopSignal, IsForwardedAndNeverRestarted) {
  const std::string number = std::to_string(GetParam());
  Child child(
      Relight({"--max-restarts", "5"}, Shell("trap 'echo saved; exit 0' " + number + "; " + kWait)),
      {}, folder_.path());
  ASSERT_TRUE(child.WaitForOutput("ready"));
  child.Signal(GetParam());
  const Outcome outcome = child.Wait();
  EXPECT_EXIT_CODE(outcome, GetParam() == SIGINT ? 130 : 75);
  EXPECT_EQ(outcome.out, "ready\nsaved\n");
  EXPECT_EQ(Attempts(), 1);
  EXPECT_EQ(LastEnd().state(), pb::Event::Ended::STOPPED);
}

INSTANTIATE_TEST_SUITE_P(Stop, StopSignal,
                         ::testing::Values(SIGTERM, SIGUSR1, SIGUSR2, SIGHUP, SIGINT));

TEST_F(Stop, DuplicateSignalsAreForwardedOnce) {
  Child child(
      Relight({},
              Shell("trap 'echo got' TERM USR1; echo ready; until [ -e go ]; do sleep 0.05; done")),
      {}, folder_.path());
  ASSERT_TRUE(child.WaitForOutput("ready"));
  child.Signal(SIGTERM);
  ASSERT_TRUE(child.WaitForOutput("got"));
  child.Signal(SIGTERM);
  child.Signal(SIGUSR1);
  WriteFile(folder_ / "go", "");
  const Outcome outcome = child.Wait();
  EXPECT_EXIT_CODE(outcome, 75);
  EXPECT_EQ(outcome.out, "ready\ngot\n");
}

TEST_F(Stop, ReachesAProgramBehindAWrapperAndWaitsForIt) {
  WriteFile(folder_ / "inner.sh", "trap 'sleep 0.5; echo saved; exit' TERM; " + kWait);
  Child child(Relight({}, Shell("sh inner.sh; echo published")), {}, folder_.path());
  ASSERT_TRUE(child.WaitForOutput("ready"));
  child.Signal(SIGTERM);
  EXPECT_EQ(child.Wait().out, "ready\nsaved\n");
}

TEST_P(StopSignal, ReachesTheProgramBehindAShellOnceAndSparesItsWorkersAndItsTee) {
  // A shell under another name stands for a program that answers for its own children.
  std::filesystem::copy_file("/bin/sh", folder_ / "python");
  WriteFile(folder_ / "train",
            "trap 'echo got; stop=1' " + std::to_string(GetParam()) +
                "; sleep 600 & echo ready; until [ $stop ]; do sleep 0.05; done; "
                "sleep 0.3; grep -q sleeping /proc/$!/status && echo saved; kill -KILL $!");
  for (const char* script : {"./python train; true", "trap : EXIT; ./python train | tee log"}) {
    Child child(Relight({}, {"bash", "-c", script}), {}, folder_.path());
    ASSERT_TRUE(child.WaitForOutput("ready"));
    child.Signal(GetParam());
    EXPECT_EQ(child.Wait().out, "ready\ngot\nsaved\n") << script;
  }
}

TEST_F(Stop, LeavesItToAShellThatPassesTheSignalOn) {
  WriteFile(folder_ / "inner.sh", "trap 'echo got' TERM; trap 'echo passed; exit' USR1; " + kWait);
  Child child(Relight({}, Shell("trap 'sleep 0.3; kill -USR1 $!' TERM; sh inner.sh & wait; wait")),
              {}, folder_.path());
  ASSERT_TRUE(child.WaitForOutput("ready"));
  child.Signal(SIGTERM);
  EXPECT_EQ(child.Wait().out, "ready\npassed\n");
}

TEST_F(Stop, KillsADeafCommandAfterTheGracePeriod) {
  Child child(Relight({"--grace", "0.2"}, Shell(kDeaf)), {}, folder_.path());
  ASSERT_TRUE(child.WaitForOutput("ready"));
  child.Signal(SIGTERM);
  EXPECT_EXIT_CODE(child.Wait(), 75);
  EXPECT_TRUE(HasEnded("pid"));
}

TEST_F(Stop, ASecondInterruptEndsItAtOnce) {
  Child child(Relight({"--grace", "10h"}, Shell(kDeaf)), {}, folder_.path());
  ASSERT_TRUE(child.WaitForOutput("ready"));
  EXPECT_TRUE(Eventually([&] {
    child.Signal(SIGINT);
    return child.Ended();
  }));
  EXPECT_EXIT_CODE(child.Wait(), 130);
  EXPECT_TRUE(HasEnded("pid"));
}

TEST_F(Stop, AHangUpIgnoredByNohupStaysIgnored) {
  Words command = Relight({}, Shell("echo ready; until [ -e go ]; do sleep 0.05; done"));
  command.insert(command.begin(), "nohup");
  Child child(command, {}, folder_.path());
  ASSERT_TRUE(child.WaitForOutput("ready"));
  child.SignalGroup(SIGHUP);
  WriteFile(folder_ / "go", "");
  EXPECT_EXIT_CODE(child.Wait(), 0);
}

TEST_F(Stop, ASignalDuringTheWaitForARestartEndsTheRun) {
  Child child(Relight({"--max-restarts", "9"},
                      Shell("echo 'OSError: [Errno 28] No space left on device'; exit 1")),
              {}, folder_.path());
  ASSERT_TRUE(Eventually([&] { return !Answers().empty(); }));
  child.Signal(SIGTERM);
  EXPECT_EXIT_CODE(child.Wait(), 75);
}

TEST_F(Stop, ComesAheadOfATimeLimit) {
  const Outcome outcome = RunScript({"--time-limit", "1"}, kWait);
  EXPECT_EXIT_CODE(outcome, 75);
  EXPECT_EQ(LastEnd().state(), pb::Event::Ended::STOPPED);
  EXPECT_CONTAINS(outcome.err, "time limit");
}

TEST_F(Stop, ComesAheadOfTheSlurmJobsEndUnlessThatHasPassed) {
  const auto ending_in = [](int seconds) {
    return Environment{{"SLURM_JOB_END_TIME", std::to_string(std::time(nullptr) + seconds)}};
  };
  EXPECT_EXIT_CODE(RunScript({}, kWait, ending_in(5)), 75);
  EXPECT_EXIT_CODE(RunScript({}, "sleep 0.1", ending_in(-60)), 0);
}

}  // namespace
}  // namespace relight::test
