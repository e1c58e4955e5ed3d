// A restart reads what the first attempt read, or does not happen.
#include <fcntl.h>

#include "base/unique_fd.h"
#include "tests/recovery/launch/fixture.h"

namespace relight::test {
namespace {

class Input : public LaunchTest {
 protected:
  Input() { WriteFile(folder_ / "settings", "9\n2\n"); }
};

// Gives descriptor 3 a pipe that holds "2", and whose writer has ended.
const std::string kWholePipe = "exec 3< <(echo 2); wait $!; ";
// The same with a writer that stays.
const std::string kOpenPipe = "mkfifo pipe; exec 3<>pipe; echo 2 >&3; ";

TEST_F(Input, AFileIsReadAgainFromWhereTheCommandFoundIt) {
  ExpectRestarted(Bash("{ read; ./train; } <settings", {{"TRAINER_INPUT", "-"}}), "20\n");
}

TEST_F(Input, AFileThatWasReadBeforeSuperviseIsRewound) {
  ExpectRestarted(Bash("./train <settings", {{"TRAINER_INPUT", "early"}}), "90\n");
}

TEST_F(Input, APipeThatWasReadBeforeSuperviseIsRefused) {
  const Outcome outcome = Bash("echo 2 | ./train", {{"TRAINER_INPUT", "early"}});
  EXPECT_EXIT_CODE(outcome, 64);
  EXPECT_CONTAINS(outcome.err, "Call Supervise first");
}

TEST_F(Input, AFileThatWasWrittenOverStopsTheRun) {
  ExpectStoppedAtTheFault(Bash("./train <settings",
                               {{"TRAINER_INPUT", "-"}, {"TRAINER_MEANWHILE", "echo 5 >settings"}}),
                          "standard input has changed");
}

TEST_F(Input, AWholePipeIsGivenAgain) {
  ExpectRestarted(Bash(kWholePipe + "./train <&3", {{"TRAINER_INPUT", "-"}}), "20\n");
}

TEST_F(Input, SoIsOneThatAnArgumentNames) {
  ExpectRestarted(Bash(kWholePipe + "relight run -- env TRAINER_INPUT=/dev/fd/3 ./train"), "20\n");
}

TEST_F(Input, APipeThatTheProgramLeavesAloneKeepsItsBytesAndStopsNothing) {
  ExpectRestarted(Bash(kWholePipe + "./train <&3; cat <&3"), "10\n2\n");
  ExpectRestarted(Bash(kOpenPipe + "rm -r run; ./train <&3; head -1 <&3"), "10\n2\n");
}

TEST_F(Input, AnOpenPipeThatWasReadStopsTheRun) {
  ExpectStoppedAtTheFault(Bash(kOpenPipe + "./train <&3", {{"TRAINER_INPUT", "-"}}),
                          "has read from standard input");
}

TEST_F(Input, ATerminalThatWasReadStopsTheRun) {
  const UniqueFd keyboard(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  ASSERT_EQ(unlockpt(keyboard.get()), 0);
  ASSERT_EQ(write(keyboard.get(), "2\n", 2), 2);
  // A session's leader gets the first terminal that it opens.
  const Environment environment = {{"TRAINER_INPUT", "-"}, {"TERMINAL", ptsname(keyboard.get())}};
  ExpectStoppedAtTheFault(Bash("exec ./train <$TERMINAL", environment),
                          "has read from standard input");
}

TEST_F(Input, AStandbyReadsTheFileToo) {
  const Outcome outcome = Bash(
      "./train <settings", {{"TRAINER_INPUT", "-"},
                            {"RELIGHT_STANDBY", "1"},
                            {"TRAINER_MEANWHILE", "until [ -s standby ]; do sleep 0.02; done"}});
  ExpectRestarted(outcome, "90\n");
  EXPECT_TRUE(Last(pb::Event::kLaunched).launched().from_standby());
}

}  // namespace
}  // namespace relight::test
