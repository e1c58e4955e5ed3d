// The example's recoveries on the CPU back end, with real processes and signals.
#include <filesystem>

#include "tests/examples/example.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

constexpr int kSteps = 14;

// An epoch has four steps, so a resume must also get the shuffling right.
std::vector<std::string> Training(const std::string& dir, int steps = kSteps) {
  static const ScratchDir data;
  if (!Exists(data / "train-images-idx3-ubyte")) WriteStripes(data.path(), 4);
  return ExampleCommand(
      {"--dir", dir, "--steps", std::to_string(steps), "--device", "cpu", "--data", data.path()});
}

const std::string& UndisturbedDigest() {
  static const std::string digest = DigestOf(RunCommand(Training(ScratchDir() / "run")));
  return digest;
}

struct Drill {
  const char* injected;
  const char* seen_as;
};

void PrintTo(const Drill& drill, std::ostream* out) { *out << drill.injected; }

class Injected : public testing::TestWithParam<Drill> {};

TEST_P(Injected, FaultLeavesTheUndisturbedDigest) {
  const ScratchDir dir;
  const std::string kind = GetParam().injected;
  Environment environment = {{"RELIGHT_INJECT", kind + "@6"}, {"RELIGHT_SNAPSHOT_EVERY", "1"}};
  if (kind == "hang") environment["RELIGHT_HANG_TIMEOUT"] = "4";
  EXPECT_EQ(DigestOf(RunCommand(Training(dir.path()), environment)), UndisturbedDigest());

  const FinishedRun run = StatusOf(dir.path());
  EXPECT_EQ(run.step, kSteps);
  ASSERT_EQ(run.recoveries.size(), 1u);
  EXPECT_EQ(run.recoveries[0].kind, GetParam().seen_as);
  EXPECT_GT(run.recoveries[0].resumed_step, 0);
  EXPECT_LE(run.recoveries[0].resumed_step, 6);
}

INSTANTIATE_TEST_SUITE_P(Example, Injected,
                         testing::Values(Drill{"illegal_address", "crash"},
                                         Drill{"illegal_instruction", "crash"},
                                         Drill{"misaligned_address", "crash"},
                                         Drill{"device_assert", "crash"}, Drill{"oom", "host_oom"},
                                         Drill{"hang", "hang"}, Drill{"nan", "non_finite"},
                                         Drill{"segv", "crash"}, Drill{"kill", "killed"}),
                         testing::PrintToStringParamName());

TEST(Example, StandbysRehearsalLeavesNoTrace) {
  const ScratchDir dir;
  // A hang leaves the standby time to rehearse.
  const Environment environment = {
      {"RELIGHT_INJECT", "hang@12"}, {"RELIGHT_HANG_TIMEOUT", "4"}, {"RELIGHT_STANDBY", "1"}};
  EXPECT_EQ(DigestOf(RunCommand(Training(dir.path()), environment)), UndisturbedDigest());
  EXPECT_CONTAINS(ReadFile(dir / "journal.jsonl"), R"("from_standby":true)");
}

TEST(Example, ExtendedRunEqualsOneThatWasLongFromTheStart) {
  const ScratchDir dir;
  EXPECT_NE(DigestOf(RunCommand(Training(dir.path(), 5))), UndisturbedDigest());
  const Outcome extended = RunCommand(Training(dir.path()));
  EXPECT_EQ(DigestOf(extended), UndisturbedDigest());
  EXPECT_LACKS(extended.out, "step 5/");

  const Outcome again = RunCommand(Training(dir.path()));
  EXPECT_EQ(DigestOf(again), UndisturbedDigest());
  EXPECT_LACKS(again.out, "loss");
}

TEST(Example, CheckpointsAsOftenAsItsFlagSays) {
  const ScratchDir dir;
  std::vector<std::string> command = Training(dir.path());
  command.insert(command.end(), {"--checkpoint-every", "10"});
  EXPECT_EQ(DigestOf(RunCommand(command)), UndisturbedDigest());
  EXPECT_EQ(StatusOf(dir.path()).checkpoints, (std::vector<int64_t>{10, kSteps}));
}

TEST(Example, PassesRelightCheck) {
  const ScratchDir dir;
  std::vector<std::string> command = Training(dir / "run");
  command.insert(command.begin(), {Built("bin/relight"), "check", "--"});
  const Outcome outcome = RunCommand(command, {}, dir.path());
  EXPECT_EQ(outcome.exit_code, 0) << outcome.out << outcome.err;
}

TEST(Example, FindsItsPluginAndRecoversInAnInstalledTree) {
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

  std::vector<std::string> command = Training(root / "run");
  command[0] = root / "bin/fashion_mnist";
  EXPECT_EQ(DigestOf(RunCommand(command, {{"RELIGHT_INJECT", "segv@9"}})), UndisturbedDigest());
  EXPECT_EQ(StatusOf(root / "run").recoveries.size(), 1u);
}

}  // namespace
}  // namespace relight::test
