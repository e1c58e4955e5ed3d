// What an earlier release stored resumes to the same result, and stays whole.
#include <filesystem>

#include "tests/support/training.h"

namespace relight::test {
namespace {

// Release 0.1.0 wrote release-0.1.0/ with these arguments, --keep-every=10 and --keep-last=1. It
// was stopped at step 25, sent back to step 20, and stopped again at step 33.
constexpr char kModel[] = "width=8 frozen=2";

void CopyReleased(const std::string& name, const std::string& to) {
  std::filesystem::copy("tests/safety/release-0.1.0/" + name, to,
                        std::filesystem::copy_options::recursive);
}

TEST(Release010, RunDirectoryResumesAndLosesNoCheckpoint) {
  for (const char* supervision : {"", "alone"}) {
    const Training training(kModel);
    CopyReleased("run", training.dir());
    const Trained trained = training.Run(supervision, {{"RELIGHT_KEEP_LAST", "1"}});
    EXPECT_CONTAINS(trained.out, "restored 33\n");
    EXPECT_EQ(trained.digest, training.Undisturbed()) << trained;
    EXPECT_EQ(training.Checkpoints(), (Steps{10, 20, 30, 33, 60}));
  }
}

TEST(Release010, MirrorResumesOnANewMachineAndLosesNoCheckpoint) {
  const Training training(kModel);
  const std::string mirror = training.Beside("mirror");
  CopyReleased("mirror", mirror);
  const Trained trained = training.Run("", {{"RELIGHT_MIRROR", mirror}});
  EXPECT_CONTAINS(trained.out, "restored 33\n");
  EXPECT_EQ(trained.digest, training.Undisturbed()) << trained;
  EXPECT_EQ(CheckpointsIn(mirror), (Steps{10, 20, 30, 33, 60}));
}

// The same release mirrored out/checkpoint-1 and out/checkpoint-2, each with its step in a file.
TEST(Release010, AScriptsMirrorResumesOnANewMachine) {
  const ScratchDir machine;
  CopyReleased("script-mirror", machine / "mirror");
  const Outcome outcome =
      RunCommand({Built("bin/relight"), "run", "--mirror", "mirror", "--checkpoints", "out/*",
                  "--resume-args", "{latest}", "--", "sh", "-c", "cat $1/step; ls out", "sh"},
                 {}, machine.path());
  EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
  EXPECT_EQ(outcome.out, "2\ncheckpoint-1\ncheckpoint-2\n");
}

}  // namespace
}  // namespace relight::test
