// Only a whole step is ever resumed from, and "finished" is true.
#include "tests/support/training.h"

namespace relight::test {
namespace {

TEST(LeavingTheLoop, InHalfAStepLosesNothingAndFinishesNothing) {
  for (const char* how :
       {"", "give_up_code=0", "alone", "gpu", "--host-slots=0 --checkpoint-every=7"}) {
    SCOPED_TRACE(how);
    const Training training(how);
    const Trained left = training.Run("give_up=30");
    EXPECT_CONTAINS(left.out, "planted give_up");
    EXPECT_LACKS(left.err, "finished");
    const Trained next = training.Run("give_up=30");
    EXPECT_CONTAINS(next.out, "after the loop at 60\n");
    EXPECT_EQ(next.digest, training.Undisturbed()) << next;
  }
}

TEST(LeavingTheLoop, KeepsTheNewestSnapshotToGoOnFrom) {
  const Training training("give_up=30 --snapshot-every=1");
  EXPECT_EQ(training.Run().exit_code, 1);
  EXPECT_CONTAINS(training.Run().out, "restored 30\n");
}

TEST(LeavingTheLoop, ByAnEarlyStopHappensAgainAndItsStateCanBeRead) {
  for (const char* arguments : {"break=19", "loop=epochs break=1"}) {
    const Training training(arguments);
    const Trained first = training.Run("crash_after=20");
    EXPECT_EQ(training.Faults().size(), 1U);
    EXPECT_EQ(first.digest, training.Undisturbed());
    const Trained again = training.Run("crash_after=20");
    EXPECT_CONTAINS(again.out, "after the loop at 20\n");
    EXPECT_EQ(again.digest, first.digest);
    const Outcome shown = RunCommand({Built("bin/relight"), "inspect", "--json", training.dir()});
    EXPECT_CONTAINS(shown.out, R"("step":20,)");
  }
}

TEST(LeavingTheLoop, ItsResultIsSetAsideWhenOtherArgumentsGoOn) {
  const Training training;
  ASSERT_EQ(training.Run("break=19").exit_code, 0);
  ASSERT_EQ(training.Run("break=40 --allow-changes=1").exit_code, 0);
  EXPECT_EQ(SetAsideIn(training.dir()), Steps{20});
}

TEST(OwnLoop, WithoutFinishStillSavesItsLastStep) {
  for (const char* supervision : {"", "alone"}) {
    const Training training(std::string("loop=own no_finish ") + supervision);
    const Trained first = training.Run();
    EXPECT_EQ(first.exit_code, 0) << first;
    EXPECT_EQ(training.Checkpoints().back(), 60);
    EXPECT_EQ(training.Run().digest, first.digest);
  }
}

TEST(OwnLoop, WithFinishIsFinished) {
  const Training training("loop=own chatty");
  ASSERT_EQ(training.Run().exit_code, 0);
  const Trained again = training.Run();
  EXPECT_TRUE(training.LastRestore().finished());
  EXPECT_LACKS(again.out, "step ");
}

TEST(WillResume, IsNeverTrueForARunThatStartsOver) {
  const Training training("announce frozen=7 fill_once");
  ASSERT_EQ(training.Run().exit_code, 0);
  const Trained anew = training.Run("--fresh=1");
  EXPECT_CONTAINS(anew.out.substr(anew.out.rfind("attempt")), " begins\n");
  EXPECT_EQ(anew.digest, training.Undisturbed()) << anew;
}

}  // namespace
}  // namespace relight::test
