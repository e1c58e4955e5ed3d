#include <cmath>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/format/record.h"
#include "tests/checkpoint/support/run.h"
#include "tests/support/child.h"

namespace relight::test {
namespace {

class Tools : public ::testing::Test {
 protected:
  Tools() {
    run_.Advance(1);
    Sample frozen;
    frozen.Add("base", pb::F32, {1000});
    Must(run_.store.SaveFrozen(7, frozen.state, frozen));
    sample_.state.set_frozen_id(7);
    (*sample_.state.mutable_metrics())["loss"] = NAN;
    (*sample_.state.mutable_environment())["device"] = "Tesla T4";
    Put<float>("known", pb::F32, {0.5, -2});
    Put<float>("rate", pb::F32, {0.1F}).clear_shape();
    Put<int64_t>("wide", pb::I64, {-9007199254740993});
    Put<uint16_t>("half", pb::F16, {0x3e00, 0x0001, 0xfc00});
    Put<uint16_t>("brain", pb::BF16, {0xc020});
    Put<uint8_t>("e4m3", pb::F8_E4M3, {0x7e, 0x7f});
    Put<uint8_t>("e5m2", pb::F8_E5M2, {0x7b, 0x7c});
    Put<uint8_t>("flag", pb::BOOL, {1, 0});
    for (const char* name : {"../a\"b\\c", "重み🔥", "clear\x1b[2J\n", "__metadata__"}) {
      sample_.Add(name, pb::U16, {20});
    }
    run_.SaveAndPrune(sample_);
  }

  template <typename T>
  pb::Entry& Put(const std::string& name, pb::DType dtype, const std::vector<T>& values) {
    pb::Entry& entry = sample_.Add(name, dtype, {values.size()});
    sample_.bytes.back().assign(reinterpret_cast<const char*>(values.data()), ByteSize(entry));
    return entry;
  }

  void Damage(const std::string& path, const std::string& bytes) {
    std::string file = ReadFile(path);
    file.at(file.rfind(bytes)) ^= 1;
    WriteFile(path, file);
  }

  Outcome Relight(std::vector<std::string> arguments, const std::string& directory = "") {
    arguments.insert(arguments.begin(), Built("bin/relight"));
    return RunCommand(arguments, {}, directory);
  }

  ScratchDir scratch_;
  const std::string dir_ = scratch_ / "my run";
  const std::string folder_ = dir_ + "/checkpoints/step-000000002";
  const std::string manifest_ = folder_ + "/manifest.pb";
  const std::string tensors_ = folder_ + "/rank-0.safetensors";
  RunDir run_{RealFileSystem(), dir_};
  Sample sample_ = SmallSample(Id(2));
};

TEST_F(Tools, EveryWayOfNamingACheckpointWorks) {
  for (const auto& [path, directory] : std::vector<std::pair<std::string, std::string>>{
           {dir_, ""},
           {dir_ + "/checkpoints/", ""},
           {folder_ + "/", ""},
           {manifest_, ""},
           {tensors_, ""},
           {".", dir_},
           {".", folder_},
           {"..", folder_},
           {"manifest.pb", folder_},
           {"step-000000002", dir_ + "/checkpoints"}}) {
    const Outcome verified = Relight({"verify", path}, directory);
    EXPECT_EQ(verified.exit_code, 0) << path << verified.err;
    EXPECT_CONTAINS(verified.out, "step 2, 20 entries");
    EXPECT_CONTAINS(Relight({"inspect", "--json", path}, directory).out, R"("step":2,)");
  }
  EXPECT_CONTAINS(Relight({"verify", dir_}).out, "step 1, 7 entries");
  EXPECT_CONTAINS(Relight({"verify", dir_ + "/frozen/0000000000000007"}).out, "1 entry, 4.0 kB");
}

TEST_F(Tools, VerifyNamesEveryDamagedEntryAndGoesOn) {
  Damage(tensors_, sample_.bytes[1]);
  Damage(tensors_, sample_.bytes[5]);
  const Outcome outcome = Relight({"verify", dir_});
  EXPECT_EQ(outcome.exit_code, 65);
  EXPECT_CONTAINS(outcome.err, "'weights' is damaged");
  EXPECT_CONTAINS(outcome.err, "'loader' is damaged");
  EXPECT_LACKS(outcome.err, "'mask'");
  EXPECT_CONTAINS(outcome.out, "FAILED  " + folder_);
  EXPECT_CONTAINS(outcome.out, "step 1, 7 entries");
}

TEST_F(Tools, VerifyChecksFrozenEntriesToo) {
  const std::string path = dir_ + "/frozen/0000000000000007/rank-0.safetensors";
  Damage(path, ReadFile(path).substr(5000));
  EXPECT_CONTAINS(Relight({"verify", folder_}).err, "'base' is damaged");
  std::filesystem::remove_all(dir_ + "/frozen");
  EXPECT_EQ(Relight({"verify", folder_}).exit_code, 65);
}

TEST_F(Tools, WhatIsNoCheckpointIsAnErrorThatSaysSo) {
  WriteFile(scratch_ / "other/model.pt", "x");
  pb::Manifest newer;
  newer.set_format_version(2);
  WriteFile(scratch_ / "newer/manifest.pb", EncodeRecord(newer));
  std::filesystem::remove(manifest_);
  for (const char* command : {"verify", "inspect"}) {
    for (const auto& [path, exit_code, words] :
         std::vector<std::tuple<std::string, int, std::string>>{
             {scratch_ / "nowhere", 64, "No such file"},
             {scratch_ / "other", 65, "holds no checkpoint"},
             {scratch_ / "other/model.pt", 65, "not part of a Relight checkpoint"},
             {scratch_ / "newer", 65, "format version 2"},
             {tensors_, 65, "manifest.pb"}}) {
      const Outcome outcome = Relight({command, path});
      EXPECT_EQ(outcome.exit_code, exit_code) << command << " " << path;
      EXPECT_CONTAINS(outcome.err, words);
    }
  }
}

TEST_F(Tools, InspectShowsEntriesShapesValuesAndEnvironment) {
  const Outcome outcome = Relight({"inspect", dir_});
  EXPECT_EQ(outcome.exit_code, 0);
  for (const char* words :
       {"all steps    1 2\n", "device = Tesla T4", "loss = NaN", "F32[3,5]", "tied to 'weights'",
        "= 0.5 -2.0\n", "blob of 11 B", "4.0 kB  frozen"}) {
    EXPECT_CONTAINS(outcome.out, words);
  }
  EXPECT_LACKS(outcome.out, "\x1b");
}

TEST_F(Tools, AStateFromTheMiddleOfAStepIsNamedAsSuch) {
  EXPECT_LACKS(Relight({"inspect", dir_}).err, "left its loop");
  Sample left = SmallSample(Id(3));
  left.state.set_left_early(true);
  run_.SaveAndPrune(left);
  EXPECT_CONTAINS(Relight({"inspect", dir_}).err, "left its loop");
  EXPECT_CONTAINS(Relight({"export", dir_, scratch_ / "out"}).err, "left its loop");
}

TEST_F(Tools, InspectsJsonHasExactNumbers) {
  const std::string json = Relight({"inspect", "--json", dir_}).out;
  for (
      const char* words :
      {R"("checkpoints":[1,2])", R"("metrics":{"loss":"NaN"})",
       R"("environment":{"device":"Tesla T4"})",
       R"({"name":"rate","kind":"tensor","dtype":"F32","shape":[],"bytes":4,"frozen":false,"value":0.1})",
       "[-9007199254740993]", R"([1.5,5.9604645e-08,"-Infinity"])", "[-2.5]", R"([448.0,"NaN"])",
       R"([57344.0,"Infinity"])", "[true,false]", R"("../a\"b\\c")", R"("alias_of":"weights")"}) {
    EXPECT_CONTAINS(json, words);
  }
}

TEST_F(Tools, InspectShowsWhatItCanOfADamagedCheckpoint) {
  std::filesystem::remove(tensors_);
  const Outcome alone = Relight({"inspect", folder_});
  EXPECT_EQ(alone.exit_code, 65);
  EXPECT_CONTAINS(alone.out, "F32[3,5]");
  const Outcome run = Relight({"inspect", dir_});
  EXPECT_CONTAINS(run.out, "step-000000001");
  EXPECT_CONTAINS(run.err, "passed over: " + tensors_);
}

TEST_F(Tools, TheSafetensorsPackageReadsTheTensorFile) {
  const char* python = std::getenv("TEST_PYTHON");
  if (python == nullptr || *python == '\0')
    GTEST_SKIP() << "TEST_PYTHON is not set; see tools/test.sh";
  const Outcome outcome =
      RunCommand({python, "tests/cli/checkpoints/read_safetensors.py", tensors_});
  ASSERT_EQ(outcome.exit_code, 0) << outcome.err;
  for (int i = 0; i < sample_.state.entries_size(); ++i) {
    pb::Entry entry = sample_.state.entries(i);
    if (entry.name() == "head" || entry.name() == "count") continue;  // Tied, and in the manifest.
    entry.set_kind(pb::Entry::TENSOR);
    const std::string key = entry.name() == "__metadata__" ? "__metadata___" : entry.name();
    EXPECT_CONTAINS(outcome.out, absl::StrCat(absl::BytesToHexString(key), " ", Describe(entry),
                                              " ", absl::BytesToHexString(sample_.bytes[i]), "\n"));
  }
  EXPECT_CONTAINS(outcome.out, "2 [0.5, -2.0]\n");
}

TEST_F(Tools, ProtocDecodesTheManifest) {
  const Outcome outcome = RunCommand(
      {"/bin/sh", "-c", R"("$0" --decode=relight.pb.Manifest proto/manifest/manifest.proto <"$1")",
       Built("tests/cli/checkpoints/protoc"), manifest_});
  ASSERT_EQ(outcome.exit_code, 0) << outcome.err;
  for (const char* words :
       {"format_version: 1\n", "step: 2\n", "name: \"weights\"", "\ncrc32c: "}) {
    EXPECT_CONTAINS(outcome.out, words);
  }
}

}  // namespace
}  // namespace relight::test
