// Hangs, crashes and pauses of a C++ trainer. tests/python/test_stacks.py has those of Python.
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tests/support/training.h"

namespace relight::test {
namespace {

class Failing : public ::testing::Test, public Training {
 protected:
  using Training::Run;
  Failing() : Training("", UnderRelight({{Path()}})) {}

  static std::string Path() { return Built("tests/recovery/stacks/failing"); }
  static std::string Line(const Outcome& outcome) {
    return absl::StrCat("failing.cc:", Printed(outcome.out, "line").at(0), " in ");
  }
};

TEST_F(Failing, AHangIsNamedByItsLineAndTheTrainerDoesNotGoOn) {
  const Outcome outcome = Run("--hang-timeout=2 hang");
  EXPECT_EXIT_CODE(outcome, 0);
  ASSERT_EQ(Faults(), Words{"hang@5"});
  EXPECT_CONTAINS(LastFault().place(), Line(outcome));
  EXPECT_CONTAINS(outcome.err, LastFault().place());
  EXPECT_CONTAINS(Execute({Built("bin/relight"), "status", "run"}).out, Line(outcome));
  EXPECT_CONTAINS(ReadFile(LastFault().stacks_file()), "Idle");
  EXPECT_LACKS(outcome.out, "went on");
}

TEST_F(Failing, WithoutBinutilsTheFunctionIsNamed) {
  EXPECT_EXIT_CODE(Run("segv", {{"PATH", dir()}}), 0);
  EXPECT_CONTAINS(LastFault().place(), "Fail() (failing+0x");
}

TEST_F(Failing, ACrashIsNamedByItsLineAndKeepsItsSignal) {
  for (const auto& [how, signal] : {std::pair{"segv", "SIGSEGV"}, {"abort", "SIGABRT"}}) {
    const Outcome outcome = Run(absl::StrCat("--fresh ", how));
    EXPECT_EXIT_CODE(outcome, 0);
    EXPECT_EQ(LastFault().error(), absl::StrCat("it was killed by ", signal));
    EXPECT_CONTAINS(LastFault().place(), Line(outcome));
    EXPECT_CONTAINS(ReadFile(LastFault().stacks_file()), " in main");
  }
}

TEST_F(Failing, AnOverflowOfTheStackIsNamed) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "under TSan, no stack is written after an overflow";
#endif
  EXPECT_EXIT_CODE(Run("overflow"), 0);
  EXPECT_CONTAINS(LastFault().place(), "Recurse");
}

TEST_F(Failing, TheProgramsOwnHandlerStays) {
  EXPECT_EXIT_CODE(Run("handled"), 42);
  EXPECT_EQ(LastFault().place(), "");
}

TEST_F(Failing, AStoppedTrainerIsNoHang) {
  Child command = Start("--hang-timeout=2 stop");
  ASSERT_TRUE(command.WaitForOutput("does not count as a hang"));
  absl::SleepFor(absl::Seconds(2.5));
  kill(std::stoi(Printed(command.out(), "pid").at(0)), SIGCONT);
  EXPECT_EXIT_CODE(command.Wait(), 0);
  EXPECT_CONTAINS(command.out(), "went on");
  EXPECT_EQ(Faults(), Words{});
}

TEST_F(Failing, ASuspendedJobIsNoHang) {
  WriteFile(Beside("script"), "until [ -e go ]; do echo tick; sleep 0.05; done");
  Child command({Built("bin/relight"), "run", "--hang-timeout=1", "--", "sh", "script"}, {},
                Beside(""));
  ASSERT_TRUE(command.WaitForOutput("tick"));
  command.SignalGroup(SIGSTOP);
  absl::SleepFor(absl::Seconds(1.5));
  WriteFile(Beside("go"), "");
  command.SignalGroup(SIGCONT);
  EXPECT_EXIT_CODE(command.Wait(), 0);
}

}  // namespace
}  // namespace relight::test
