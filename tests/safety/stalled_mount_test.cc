// A mount that does not answer holds up neither training nor a signal.
#include <filesystem>

#include "tests/support/training.h"

namespace relight::test {
namespace {

class StalledMount : public SupervisorTest {
 protected:
  static Environment Stalling(const std::string& path) {
    return {
        {"LD_PRELOAD", Built("tests/safety/bad_mount.so")}, {"STALL", "1"}, {"FAILING_PATH", path}};
  }

  bool Stall() const {
    WriteFile(folder_ / "stall", "");
    return Eventually([&] { return Exists(folder_ / "stalled"); });
  }
  void EndStall() const { std::filesystem::remove(folder_ / "stall"); }
  bool Started() const {
    return Eventually([&] { return Exists(folder_ / "ready"); });
  }

  const Words talker_ = Shell("echo $$ >pid; : >ready; while :; do echo step; sleep 0.01; done");
};

TEST_F(StalledMount, TrainingGoesOnAndAStopIsSavedOnceItIsBack) {
  Child child = Start("steps=1000000000 chatty", Stalling("/run/"));
  ASSERT_TRUE(child.WaitForOutput("step 1"));
  ASSERT_TRUE(Stall());
  const size_t before = child.out().size();
  EXPECT_TRUE(Eventually([&] { return child.out().size() > before + (128 << 10); }));  // Two pipes.
  child.Signal(SIGTERM);
  ASSERT_TRUE(child.WaitForOutput("SIGTERM"));
  EndStall();
  EXPECT_EXIT_CODE(child.Wait(), 75);
  EXPECT_EQ(LastEnd().state(), pb::Event::Ended::STOPPED);
  EXPECT_EQ(Checkpoints().back(), LastEnd().step());
}

TEST_F(StalledMount, ARequestThatWaitsForItDoesNotDeafenTheSupervisor) {
  WriteFile(folder_ / "stall", "");
  Child child = Start("--grace=0.1", Stalling("/run/"));
  ASSERT_TRUE(Stall());
  child.Signal(SIGTERM);
  EXPECT_EXIT_CODE(child.Wait(), 75);
}

TEST_F(StalledMount, TheCommandIsStoppedAndASecondInterruptQuits) {
  // Under the run directory, and under the file that takes the command's own output.
  for (const char* path : {"/run/", "/output"}) {
    for (const char* name : {"stall", "stalled", "ready"}) std::filesystem::remove(folder_ / name);
    Child child(
        With(Shell("exec \"$@\" >output 2>&1"), Relight({"--checkpoints", "*.pt"}, talker_)),
        Stalling(path), folder_.path());
    ASSERT_TRUE(Started() && Stall()) << path;
    child.Signal(SIGINT);
    EXPECT_TRUE(Eventually([&] { return HasEnded("pid"); })) << path;
    EXPECT_TRUE(Eventually([&] {
      child.Signal(SIGINT);
      return child.Ended();
    })) << path;
    EXPECT_EXIT_CODE(child.Wait(), 130) << path;
  }
}

}  // namespace
}  // namespace relight::test
