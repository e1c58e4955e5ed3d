// How the example reads its data, whole or damaged.
#include "examples/fashion_mnist/data.h"

#include <zlib.h>

#include <filesystem>

#include "tests/examples/example.h"

namespace relight::test {
namespace {

using fashion_mnist::LoadData;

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

}  // namespace
}  // namespace relight::test
