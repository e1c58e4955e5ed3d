// A clean stop ends the program as a return from main would, less the code after the loop.
#include "tests/support/training.h"

namespace relight::test {
namespace {

const std::string kStopsInStep6 = "alone quiet log loop=epochs epochs=1 signal=6 ";

TEST(CleanStop, ClosesTheLogAndSkipsTheCodeAfterTheLoop) {
  for (const char* way : {"", "around=catch", "loop=c"}) {
    for (const Program& program : {TestTrainer(), UnderRelight(TestTrainer())}) {
      const Training training(kStopsInStep6 + way, program);
      const Outcome stopped = training.Run();
      EXPECT_EXIT_CODE(stopped, 75);
      EXPECT_EQ(stopped.out, "planted signal\n");
      EXPECT_NE(training.Run().digest, "");
      EXPECT_EQ(ReadFile(training.Beside("log")), "0123456789");
    }
  }
}

TEST(CleanStop, KeepsItsExitCodeWhateverTheProgramDoes) {
  for (const char* way : {"", "around=exit", "around=thread"}) {
    const Training training(kStopsInStep6 + way);
    const Outcome stopped = training.Run("signal_number=" + std::to_string(SIGINT));
    EXPECT_EXIT_CODE(stopped, 130);
    EXPECT_LACKS(stopped.err, "terminate");
  }
}

TEST(CleanStop, SavesWhileADestructorHangs) {
  const Training training(kStopsInStep6 + "around=hang --grace=600", UnderRelight(TestTrainer()));
  Child command = training.Start();
  ASSERT_TRUE(command.WaitForOutput("hanging"));
  EXPECT_TRUE(Eventually([&] { return Exists(training.CheckpointFile(7)); }));
  EXPECT_LACKS(command.err(), "has not ended");
}

}  // namespace
}  // namespace relight::test
