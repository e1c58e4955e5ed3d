// version-1/ was written by Relight 0.1.0. Every later release must open it: never rewrite it.
#include <filesystem>

#include "checkpoint/format/entries.h"
#include "tests/checkpoint/support/run.h"
#include "tests/support/files.h"

namespace relight::test {
namespace {

template <typename T>
std::string BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

TEST(Version1, ResumesWithEveryFieldAndByteAndGoesOn) {
  const ScratchDir copy;
  std::filesystem::copy("tests/checkpoint/version-1", copy.path(),
                        std::filesystem::copy_options::recursive);
  RunDir run(RealFileSystem(), copy.path());
  EXPECT_EQ(run.LocalSteps(), (StepList{20, 10}));  // Step 30 is there, but abandoned.
  EXPECT_EQ(SkippedSteps(run.history), std::set<int64_t>{12});

  Checkpoint checkpoint = Must(run.store.Open(Must(run.store.List(run.history)).candidates.at(0)));
  EXPECT_OK(checkpoint.Verify());
  const pb::State& state = checkpoint.reader.state();
  EXPECT_TRUE(SameState(state.id(), Id(20, 1, 1)));
  EXPECT_EQ(state.fingerprint(), "width=3");
  EXPECT_EQ(state.goal(), 100);
  EXPECT_EQ(state.position().ShortDebugString(), "epoch: 1 batch: 10 mid_epoch: true");
  EXPECT_EQ(state.metrics().at("loss"), 0.25);
  EXPECT_EQ(state.best_metrics().at("loss"), 0.125);
  EXPECT_EQ(state.environment().at("device"), "cpu");

  std::vector<std::string> entries;
  for (const pb::Entry& entry : state.entries())
    entries.push_back(entry.name() + " " + Describe(entry));
  EXPECT_EQ(entries, (std::vector<std::string>{"weights F32[2,3]", "head F32[2,3]",
                                               "tokens value I64[]", "loader blob of 7 B",
                                               "__metadata__ F16[2]", "層/\"空\" I32[0,4]"}));
  const std::string weights = BytesOf<float>({0.5, 2, 3, 4, 5, 6});
  EXPECT_EQ(Must(ReadBytes(checkpoint.reader)),
            (std::vector<std::string>{weights, weights, BytesOf<int64_t>({20'000}), "shard-7",
                                      BytesOf<uint16_t>({0x3c00, 0xc000}), ""}));
  EXPECT_EQ(Must(ReadBytes(checkpoint.frozen.value())).at(0), BytesOf<int16_t>({-1, 0, 1}));

  run.Advance(21);
  EXPECT_EQ(run.LocalSteps(), (StepList{21, 20, 10}));
}

}  // namespace
}  // namespace relight::test
