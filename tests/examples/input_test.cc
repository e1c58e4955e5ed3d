// What the example says to bad flags, damaged data and a missing GPU.
#include <dlfcn.h>
#include <zlib.h>

#include <filesystem>

#include "examples/fashion_mnist/data.h"
#include "tests/examples/example.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

using fashion_mnist::LoadData;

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

class ExampleData : public testing::Test {
 protected:
  ExampleData() { WriteStripes(folder_.path(), 1); }

  // Replaces `path` with `path`.gz.
  static void Zip(const std::string& path) {
    const std::string bytes = ReadFile(path);
    gzFile file = gzopen((path + ".gz").c_str(), "wb");
    gzwrite(file, bytes.data(), bytes.size());
    ASSERT_EQ(gzclose(file), Z_OK);
    std::filesystem::remove(path);
  }

  // The complaint about `path` while it holds `bytes`.
  std::string Complaint(const std::string& path, const std::string& bytes) {
    const std::string whole = ReadFile(path);
    WriteFile(path, bytes);
    std::string message(LoadData(folder_.path()).status().message());
    WriteFile(path, whole);
    EXPECT_CONTAINS(message, path);
    return message;
  }

  ScratchDir folder_;
  std::string images_ = folder_ / "train-images-idx3-ubyte";
  std::string labels_ = folder_ / "train-labels-idx1-ubyte";
};

TEST_F(ExampleData, ZippedFilesGiveTheSameImages) {
  Zip(images_);
  Zip(labels_);
  const fashion_mnist::Images train = Must(LoadData(folder_.path())).train;
  const fashion_mnist::Batch written = StripedBatch(1);
  EXPECT_EQ(train.pixels, std::vector(std::begin(written.pixels), std::end(written.pixels)));
  EXPECT_EQ(train.labels, std::vector(std::begin(written.labels), std::end(written.labels)));
}

TEST_F(ExampleData, DamageIsNamed) {
  const std::string whole = ReadFile(images_);
  EXPECT_CONTAINS(Complaint(images_, ""), "ends within its header");
  EXPECT_CONTAINS(Complaint(images_, whole.substr(0, 116)), "it has 100 of 50176 bytes");
  EXPECT_CONTAINS(Complaint(images_, whole + "\n"), "goes on after its 64 items");
  EXPECT_CONTAINS(Complaint(images_, "<html>404: Not Found</html>"), "is not an idx file");
  EXPECT_CONTAINS(Complaint(images_, Idx({64, 32, 32}, "")), "items of 32x32, not 28x28");
  EXPECT_CONTAINS(Complaint(images_, Idx({4000000000, 28, 28}, "")), "promises 4000000000 items");
  EXPECT_CONTAINS(Complaint(labels_, Idx({2}, "\1\1")), "has 2 labels");
  EXPECT_CONTAINS(Complaint(labels_, Idx({64}, std::string(64, 10))), "has the label 10");
  WriteFile(labels_, Idx({0}, ""));
  EXPECT_CONTAINS(Complaint(images_, Idx({0, 28, 28}, "")), "a batch takes 64");
}

TEST_F(ExampleData, EveryTruncationOfAZippedFileIsFound) {
  Zip(labels_);
  const std::string whole = ReadFile(labels_ + ".gz");
  for (size_t length = 0; length < whole.size(); ++length) {
    EXPECT_CONTAINS(Complaint(labels_ + ".gz", whole.substr(0, length)), "is truncated") << length;
  }
}

TEST_F(ExampleData, FlippedBitInAZippedFileIsFound) {
  Zip(images_);
  const std::string whole = ReadFile(images_ + ".gz");
  for (const size_t place : {whole.size() / 2, whole.size() - 6}) {  // Pixels; the checksum.
    std::string flipped = whole;
    flipped[place] ^= 1;
    EXPECT_CONTAINS(Complaint(images_ + ".gz", flipped), "is damaged");
  }
}

TEST_F(ExampleData, MissingFileEndsTheProgramOnceWithTheRemedy) {
  std::filesystem::remove(labels_);
  const Outcome outcome = RunCommand(ExampleCommand({"--data", "."}), {}, folder_.path());
  EXPECT_EQ(outcome.exit_code, 66);
  EXPECT_CONTAINS(outcome.err, "train-labels-idx1-ubyte.gz: No such file");
  EXPECT_CONTAINS(outcome.err, "tools/setup/fashion_mnist.sh");
  EXPECT_EQ(outcome.err.find("\nfashion_mnist: "), std::string::npos) << outcome.err;
}

}  // namespace
}  // namespace relight::test
