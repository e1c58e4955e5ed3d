// Scripts that know nothing of Relight, under `relight run`.
#include <cstdlib>

#include "tests/gpu/fixture.h"

namespace relight::test {
namespace {

const Environment kEnvironment = {{"XLA_PYTHON_CLIENT_PREALLOCATE", "false"},
                                  {"PYTHONDONTWRITEBYTECODE", "1"}};

class Framework : public Gpu, public ::testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    Gpu::SetUp();
    if (IsSkipped()) return;
    const std::string find =
        "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))";
    if (RunCommand({"python3", "-c", find, "cupy", GetParam()}).exit_code != 0) {
      GTEST_SKIP() << "needs cupy and " << GetParam() << " in python3";
    }
  }

  static std::string Script() { return Built("tests/gpu/scripts/train_" + GetParam() + ".py"); }

  Outcome Wrapped(const std::string& flag) {
    return Start({Built("bin/relight"), "run", "--dir", "run", "--checkpoints", "out/step-*",
                  "--resume-args", "--resume {latest}", "--", "python3", Script(), flag},
                 kEnvironment)
        .Wait();
  }
};

TEST_P(Framework, FinishesDespiteAnIllegalAccess) {
  const ScratchDir elsewhere;
  Child plain({"python3", Script()}, kEnvironment, elsewhere.path());
  const Outcome outcome = Wrapped("--fault-at=25");
  const Outcome undisturbed = plain.Wait();
  ASSERT_EQ(undisturbed.exit_code, 0) << undisturbed.err;

  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_CONTAINS(outcome.out, "queued an illegal access");
  EXPECT_EQ(After(outcome.out, "first step "), "20");
  EXPECT_CONTAINS(outcome.out, "state digest " + After(undisturbed.out, "state digest ") + "\n");
  ASSERT_EQ(Events().recoveries.size(), 1U);
  EXPECT_EQ(Events().recoveries[0].failed.fault().kind(), pb::CONTEXT_FAULT);
}

TEST_P(Framework, AShapeErrorIsNeverRestarted) {
  const Outcome outcome = Wrapped("--bad-shape-at=25");
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_CONTAINS(outcome.err, "shapes");
  EXPECT_EQ(Events().launches.size(), 1U);
  EXPECT_EQ(Events().recoveries.at(0).failed.fault().kind(), pb::USER_ERROR);
}

INSTANTIATE_TEST_SUITE_P(Unmodified, Framework, ::testing::Values("torch", "jax"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace relight::test
