// What the example says to bad flags, missing data and a missing GPU.
#include <dlfcn.h>

#include <filesystem>

#include "tests/examples/example.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

TEST(ExampleFlags, MistakeIsNamedAndNothingIsWritten) {
  const std::vector<std::vector<std::string>> mistakes = {
      {"--steps", "0"},    {"--steps", "-5"}, {"--steps", "ten"},
      {"--steps", "1.5"},  {"--steps"},       {"--steps", "99999999999999999999"},
      {"--device", "tpu"}, {"--stesp", "10"}, {"--checkpoint-every", "0"},
      {"--dir", ""},       {"--data", ""},    {"stray"}};
  for (const std::vector<std::string>& flags : mistakes) {
    const ScratchDir here;
    const Outcome outcome = RunCommand(ExampleCommand(flags), {}, here.path());
    EXPECT_EQ(outcome.exit_code, 64) << flags.back();
    EXPECT_CONTAINS(outcome.err, flags[0]);
    EXPECT_TRUE(std::filesystem::is_empty(here.path())) << flags.back();
  }
}

TEST(ExampleFlags, StepsAreDecimalEvenWithALeadingZero) {
  const ScratchDir here;
  WriteStripes(here.path(), 1);
  const Outcome outcome = RunCommand(
      ExampleCommand({"--steps", "010", "--device", "cpu", "--data", "."}), {}, here.path());
  EXPECT_CONTAINS(outcome.out, "step 10/10 ");
}

TEST(ExampleDevice, ProgramLoadsNoCudaLibrary) {
  const Outcome loaded = RunCommand({ExampleProgram()}, {{"LD_TRACE_LOADED_OBJECTS", "1"}});
  EXPECT_CONTAINS(loaded.out, "librelight.so");
  EXPECT_LACKS(loaded.out, "libcu");
}

TEST(ExampleDevice, PluginHasAllItsSymbols) {
  void* plugin = dlopen(ExamplePlugin().c_str(), RTLD_NOW);
  ASSERT_NE(plugin, nullptr) << dlerror();
  EXPECT_NE(dlsym(plugin, "FashionMnistWhyNoGpu"), nullptr);
  EXPECT_NE(dlsym(plugin, "FashionMnistNewCudaNet"), nullptr);
}

TEST(ExampleDevice, WithNoGpuAutoTakesTheCpuAndCudaIsRefused) {
  const ScratchDir here;
  WriteStripes(here.path(), 1);
  const auto train_on = [&](const std::string& device) {
    return RunCommand(ExampleCommand({"--steps", "1", "--device", device, "--data", "."}),
                      {{"CUDA_VISIBLE_DEVICES", ""}}, here.path());
  };
  const Outcome refused = train_on("cuda");
  EXPECT_EQ(refused.exit_code, 78);
  EXPECT_CONTAINS(refused.err, "--device cpu needs no GPU");

  const Outcome trained = train_on("auto");
  EXPECT_EQ(trained.exit_code, 0) << trained.err;
  EXPECT_CONTAINS(trained.out, "no GPU to use: ");
  EXPECT_CONTAINS(trained.out, "training on the CPU");
}

TEST(ExampleData, MissingFileEndsTheProgramOnceWithTheRemedy) {
  const ScratchDir here;
  WriteStripes(here.path(), 1);
  std::filesystem::remove(here / "train-labels-idx1-ubyte");
  const Outcome outcome = RunCommand(ExampleCommand({"--data", "."}), {}, here.path());
  EXPECT_EQ(outcome.exit_code, 66);
  EXPECT_CONTAINS(outcome.err, "train-labels-idx1-ubyte.gz: No such file");
  EXPECT_CONTAINS(outcome.err, "tools/setup/fashion_mnist.sh");
  EXPECT_EQ(outcome.err.find("\nfashion_mnist: "), std::string::npos) << outcome.err;
}

}  // namespace
}  // namespace relight::test
