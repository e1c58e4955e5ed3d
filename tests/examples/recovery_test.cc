// The example's recoveries on the CPU back end, with real processes and signals.
#include <filesystem>

#include "absl/strings/match.h"
#include "examples/fashion_mnist/data.h"
#include "tests/examples/example.h"

namespace relight::test {
namespace {

// An epoch has four steps, so a resume must also get the shuffling right.
Program OnStripes() {
  static const ScratchDir data;
  if (!Exists(data / "train-images-idx3-ubyte")) WriteStripes(data.path(), 4);
  return {ExampleCommand({"--dir", "run", "--device", "cpu", "--data", data.path()})};
}

class Example : public SupervisorTest {
 protected:
  Example() : SupervisorTest("--steps", OnStripes()) {}

  // Whether it succeeded, and its last line is the digest of 14 undisturbed steps.
  testing::AssertionResult EndsRight(const Outcome& outcome) const {
    const std::string digest = Undisturbed("14");
    return testing::AssertionResult(outcome.exit_code == 0 && digest.size() == 16 &&
                                    absl::EndsWith(outcome.out, "\nstate digest " + digest + "\n"));
  }
};

TEST(ExampleNet, LearnsTheRealData) {
  if (const absl::Status data = fashion_mnist::LoadData("").status(); absl::IsNotFound(data)) {
    GTEST_SKIP() << data.message();
  }
  const Outcome outcome =
      Training("--dir run --steps 200 --device cpu", {{ExampleProgram()}}).Run();
  ASSERT_EQ(outcome.exit_code, 0) << outcome;
  EXPECT_GE(AccuracyOf(outcome), 80);
}

struct Drill {
  const char* injected;
  const char* seen_as;
};

void PrintTo(const Drill& drill, std::ostream* out) { *out << drill.injected; }

class Injected : public Example, public testing::WithParamInterface<Drill> {};

TEST_P(Injected, FaultLeavesTheUndisturbedDigest) {
  const std::string kind = GetParam().injected;
  Environment environment = {{"RELIGHT_INJECT", kind + "@6"}, {"RELIGHT_SNAPSHOT_EVERY", "1"}};
  if (kind == "hang") environment["RELIGHT_HANG_TIMEOUT"] = "4";
  EXPECT_TRUE(EndsRight(Run("14", environment)));

  EXPECT_EQ(LastEnd().state(), pb::Event::Ended::FINISHED);
  EXPECT_EQ(LastEnd().step(), 14);
  ASSERT_EQ(Faults().size(), 1U);
  EXPECT_CONTAINS(Faults()[0], std::string(GetParam().seen_as) + "@");
  EXPECT_GT(LastRestore().id().step(), 0);
  EXPECT_LE(LastRestore().id().step(), 6);
}

INSTANTIATE_TEST_SUITE_P(Example, Injected,
                         testing::Values(Drill{"illegal_address", "crash"},
                                         Drill{"illegal_instruction", "crash"},
                                         Drill{"misaligned_address", "crash"},
                                         Drill{"device_assert", "crash"}, Drill{"oom", "host_oom"},
                                         Drill{"hang", "hang"}, Drill{"nan", "non_finite"},
                                         Drill{"segv", "crash"}, Drill{"kill", "killed"}),
                         testing::PrintToStringParamName());

TEST_F(Example, StandbysRehearsalLeavesNoTrace) {
  // A hang leaves the standby time to rehearse.
  const Environment environment = {
      {"RELIGHT_INJECT", "hang@12"}, {"RELIGHT_HANG_TIMEOUT", "4"}, {"RELIGHT_STANDBY", "1"}};
  EXPECT_TRUE(EndsRight(Run("14", environment)));
  EXPECT_EQ(Takeovers(), 1U);
}

TEST_F(Example, ExtendedRunEqualsOneThatWasLongFromTheStart) {
  const Trained shorter = Run("5");
  ASSERT_EQ(shorter.exit_code, 0);
  EXPECT_FALSE(EndsRight(shorter));
  const Outcome extended = Run("14");
  EXPECT_TRUE(EndsRight(extended));
  EXPECT_LACKS(extended.out, "step 5/");

  const Outcome again = Run("14");
  EXPECT_TRUE(EndsRight(again));
  EXPECT_LACKS(again.out, "loss");
}

TEST_F(Example, CheckpointsAsOftenAsItsFlagSays) {
  EXPECT_TRUE(EndsRight(Run("14 --checkpoint-every 10")));
  EXPECT_EQ(Checkpoints(), (Steps{10, 14}));
}

TEST_F(Example, PassesRelightCheck) {
  EXPECT_EXIT_CODE(Execute(With({Built("bin/relight"), "check", "--"}, Command("14"))), 0);
}

TEST_F(Example, FindsItsPluginAndRecoversInAnInstalledTree) {
  const ScratchDir root;
  const auto install = [&](const std::string& from, const std::string& to) {
    std::filesystem::create_directories(std::filesystem::path(root / to).parent_path());
    std::filesystem::copy_file(from, root / to);
  };
  install(ExampleProgram(), "bin/fashion_mnist");
  install(Built("bin/relight"), "bin/relight");
  const std::filesystem::path built = std::filesystem::canonical(Built("bin/relight"));
  install(built.parent_path() / "../lib/librelight.so", "lib/librelight.so");

  const std::vector<std::string> on_gpu = {root / "bin/fashion_mnist", "--device", "cuda", "--data",
                                           root / "data"};
  const auto complaint = [&] {
    return RunCommand(on_gpu, {{"CUDA_VISIBLE_DEVICES", ""}}, root.path()).err;
  };
  WriteStripes(root / "data", 1);
  EXPECT_CONTAINS(complaint(), "libfashion_mnist_cuda.so is neither in");
  install(ExamplePlugin(), "lib/libfashion_mnist_cuda.so");
  EXPECT_LACKS(complaint(), "libfashion_mnist_cuda.so");

  Words command = Command("14");
  command[0] = root / "bin/fashion_mnist";
  EXPECT_TRUE(EndsRight(Execute(command, {{"RELIGHT_INJECT", "segv@9"}})));
  EXPECT_EQ(Faults(), Words{"crash@9"});
}

}  // namespace
}  // namespace relight::test
