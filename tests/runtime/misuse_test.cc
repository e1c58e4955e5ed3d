// Mistakes that must show early, and not at the first fault.
#include "absl/strings/str_cat.h"
#include "tests/support/training.h"

namespace relight::test {
namespace {

TEST(Misuse, ANanInAVectorOrAnArrayIsRolledBackButOneNumberMayBeInfinite) {
  const std::string undisturbed = Training("numbers").Undisturbed();
  for (const char* name : {"vector", "array"}) {
    const Training training("numbers");
    const Trained trained = training.Run(absl::StrCat("nan_in_", name, "=20"));
    ASSERT_EQ(training.Faults().size(), 1U) << trained;
    EXPECT_EQ(training.LastFault().kind(), pb::NON_FINITE);
    EXPECT_CONTAINS(training.LastFault().error(), absl::StrCat("'", name, "'"));
    EXPECT_EQ(trained.digest, undisturbed);
  }
  const Training allowed("numbers allow_nan nan_in_vector=20");
  EXPECT_CONTAINS(allowed.Run().out, "planted nan_in_vector");
  EXPECT_TRUE(allowed.Faults().empty());
  // It comes back with its NaN, which is then no news to a trainer that scans it.
  const Outcome longer = RunCommand(Training("numbers").Command("steps=70 dir=" + allowed.dir()));
  EXPECT_EQ(longer.exit_code, 0) << longer.err;
}

TEST(Misuse, StateThatNoRestartCouldRestoreEndsTheRunAtOnce) {
  const Trained trained = Training("moments=4 never_ask chatty").Run();
  EXPECT_EQ(trained.exit_code, 64) << trained;
  EXPECT_CONTAINS(trained.err, "'moments' was first tracked inside the loop");
  EXPECT_CONTAINS(trained.err, "Saved()");
  EXPECT_LACKS(trained.out, "step 1\n");
}

TEST(Misuse, AMetricForKeepBestThatIsNeverReportedIsNamed) {
  const std::string said = Training("best=30 --keep-best=accuracy:max").Run().err;
  EXPECT_CONTAINS(said, "follows 'accuracy'");
  EXPECT_CONTAINS(said, "has reported 'loss'");
  EXPECT_CONTAINS(Training("--keep-best=loss:min --stop-at-step=5").Run().err, "follows 'loss'");
  // A near miss does not wait for the end, which this run never reaches.
  const Training killed("alone best=30 --keep-best=Loss:min signal=15 signal_number=9");
  EXPECT_CONTAINS(killed.Run().err, "follows 'Loss'");

  const Training right("best=30 --keep-best=loss:min");
  EXPECT_LACKS(right.Run().err, "follows");
  EXPECT_LACKS(right.Run("steps=62").err, "follows");
}

}  // namespace
}  // namespace relight::test
