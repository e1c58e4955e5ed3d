#include "checkpoint/mirror/script_copies.h"

#include "absl/strings/match.h"
#include "tests/checkpoint/support/colab.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

constexpr char kMirror[] = "/content/drive/MyDrive/runs";

// Gives a machine a checkpoint of two files, and a mirror.
void Prepare(FileSystem& fs) {
  Must(EnsureDirs(fs, kMirror));
  Must(EnsureDirs(fs, "/out/deep"));
  Must(ReplaceFile(fs, "/out/a", "weights"));
  Must(ReplaceFile(fs, "/out/deep/b", "seed"));
}

// Makes copy number 1.
absl::Status Add(FileSystem& fs) {
  ScriptCopies copies{kMirror, {}, {}};
  const auto files = [](const std::string&) {
    return std::vector<ScriptCheckpoint>{{"/out/a", 1, 7}, {"/out/deep/b", 2, 4}};
  };
  return AddScriptCopy(fs, {"/out", 2, 11}, files, /*read_back=*/true, copies);
}

TEST(ScriptCopies, ACopyCountsOnlyOnceItReadsBack) {
  for (const char* name : {"/deep/b", "/manifest.pb"}) {
    MemoryFileSystem fs;
    Prepare(fs);
    fs.before = [&](std::string_view operation, const std::string& path) {
      if (operation == "sync" && absl::EndsWith(path, name)) fs.Bytes(path).back() ^= 1;
      return absl::OkStatus();
    };
    EXPECT_TRUE(absl::IsDataLoss(Add(fs))) << name;
    EXPECT_EQ(Must(ListScriptCopies(fs, kMirror)).last_number, 0);
  }
}

TEST(ScriptCopies, PowerLossAtAnyOperationLeavesAWholeCopyOrNone) {
  std::mt19937_64 random(Seed());
  bool added = false;
  for (int at = 0; !added; ++at) {
    MemoryFileSystem fs;
    Prepare(fs);
    fs.before = [&, seen = 0](std::string_view, const std::string&) mutable {
      return seen++ < at ? absl::OkStatus() : absl::UnavailableError("no power");
    };
    added = Add(fs).ok();
    fs.before = nullptr;
    fs.LosePower(added ? Luck::kAllLost : Luck::kRandom, random);
    const ScriptCopies copies = Must(ListScriptCopies(fs, kMirror));
    ASSERT_TRUE(!added || (at > 0 && copies.finished.size() == 1));
    if (copies.finished.empty()) continue;
    ASSERT_OK(FetchScriptCopy(fs, copies.finished[0], "/back")) << "operation " << at;
    EXPECT_EQ(fs.Bytes("/back/a") + fs.Bytes("/back/deep/b"), "weightsseed");
  }
}

TEST(ScriptCopies, AMountThatDropsAtAnyOperationLeavesItsMountPointEmpty) {
  for (int at = 0, seen = 0; seen >= at; ++at) {
    Colab colab;
    Prepare(colab);
    seen = 0;
    colab.drive.before = [&](std::string_view, const std::string&) {
      if (seen++ == at) colab.drive_state = Colab::Drive::kUnmounted;
      return absl::OkStatus();
    };
    ASSERT_TRUE(!Add(colab).ok() || at > 0);
    ASSERT_EQ(Must(colab.disk.List(Colab::kMountPoint)).size(), 0) << "operation " << at;
  }
}

TEST(ScriptCopies, ACopyThatAListingMissedIsNotOverwritten) {
  MemoryFileSystem fs;
  Prepare(fs);
  Must(Add(fs));
  const auto before = fs.Files();
  EXPECT_TRUE(absl::IsAlreadyExists(Add(fs)));
  EXPECT_TRUE(fs.Files() == before);
}

TEST(ScriptCopies, AFileThatCannotBeExaminedIsNotTakenForMissing) {
  MemoryFileSystem fs;
  Prepare(fs);
  Must(Add(fs));
  fs.before = [](std::string_view, const std::string& path) {
    return absl::EndsWith(path, "/deep/b") ? absl::UnavailableError(path) : absl::OkStatus();
  };
  EXPECT_TRUE(absl::IsUnavailable(ListScriptCopies(fs, kMirror).status()));
}

}  // namespace
}  // namespace relight::test
