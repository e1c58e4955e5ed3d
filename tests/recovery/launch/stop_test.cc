// A clean stop ends the program as a return from main would, less the code after the loop.
#include "tests/recovery/launch/fixture.h"

namespace relight::test {
namespace {

class CleanStop : public LaunchTest {
 protected:
  static Words Logger(const std::string& way) {
    return {Built("tests/recovery/launch/logger"), way};
  }

  Outcome Stop(const Words& command, int signal = SIGTERM) const {
    std::filesystem::remove_all(dir_ / "run");
    std::filesystem::remove(dir_ / "log");
    return Execute(command, {{"SIGNAL", std::to_string(signal)}});
  }
};

TEST_F(CleanStop, ClosesTheLogAndSkipsTheCodeAfterTheLoop) {
  for (const char* way : {"plain", "catch", "c"}) {
    for (const Words& command : {Logger(way), Relight({}, Logger(way))}) {
      SCOPED_TRACE(command[0] + " " + way);
      const Outcome stopped = Stop(command);
      EXPECT_EXIT_CODE(stopped, 75);
      EXPECT_EQ(stopped.out, "");
      EXPECT_EQ(Execute(command).out, "published\n");
      EXPECT_EQ(ReadFile(dir_ / "log"), "0123456789");
    }
  }
}

TEST_F(CleanStop, KeepsItsExitCodeWhateverTheProgramDoes) {
  for (const char* way : {"plain", "exit", "thread"}) {
    SCOPED_TRACE(way);
    const Outcome stopped = Stop(Logger(way), SIGINT);
    EXPECT_EXIT_CODE(stopped, 130);
    EXPECT_LACKS(stopped.err, "terminate");
  }
}

TEST_F(CleanStop, SavesWhileADestructorHangs) {
  Child command(Relight({"--grace", "600"}, Logger("hang")), {{"SIGNAL", std::to_string(SIGTERM)}},
                dir_.path());
  ASSERT_TRUE(command.WaitForOutput("hanging"));
  EXPECT_TRUE(Eventually([&] { return Exists(dir_ / "run/checkpoints/step-000000007"); }));
  EXPECT_LACKS(command.err(), "has not ended");
}

}  // namespace
}  // namespace relight::test
