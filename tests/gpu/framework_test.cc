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

  static std::string Script() { return Built("tests/gpu/script.py"); }

  Outcome Wrapped(const std::string& flag) {
    return Execute(Relight({"--checkpoints", "out/step-*", "--resume-args", "--resume {latest}"},
                           {"python3", Script(), GetParam(), flag}),
                   kEnvironment);
  }
};

TEST_P(Framework, FinishesDespiteAnIllegalAccess) {
  const ScratchDir elsewhere;
  Child plain({"python3", Script(), GetParam()}, kEnvironment, elsewhere.path());
  const Outcome outcome = Wrapped("--fault-at=25");
  const Outcome undisturbed = plain.Wait();
  ASSERT_EQ(undisturbed.exit_code, 0) << undisturbed.err;

  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_CONTAINS(outcome.out, "queued an illegal access");
  EXPECT_EQ(Printed(outcome.out, "step"), Words{"20"});
  EXPECT_EQ(Printed(outcome.out, "digest").at(0), Printed(undisturbed.out, "digest").at(0));
  ASSERT_EQ(Faults().size(), 1U);
  EXPECT_EQ(FirstFault().kind(), pb::CONTEXT_FAULT);
}

TEST_P(Framework, AShapeErrorIsNeverRestarted) {
  const Outcome outcome = Wrapped("--bad-shape-at=25");
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_CONTAINS(outcome.err, "shapes");
  EXPECT_EQ(Attempts(), 1U);
  EXPECT_EQ(FirstFault().kind(), pb::USER_ERROR);
}

INSTANTIATE_TEST_SUITE_P(Unmodified, Framework, ::testing::Values("torch", "jax"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace relight::test
