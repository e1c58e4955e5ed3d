// What Run::Track and the loop refuse, in this process.
#include <functional>

#include "relight/relight.hpp"
#include "tests/support/child.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

// The message of the misuse that ends `trainer`, or nothing.
std::string Refusal(const std::function<void(Run&)>& trainer) {
  const ScratchDir dir;
  try {
    Run run(dir.path());
    trainer(run);
  } catch (const Error& error) {
    EXPECT_EQ(error.exit_code(), 64);
    return error.what();
  }
  return "";
}

TEST(Tracking, EachWayToWriteAShapeMeansThatShape) {
  float data[7] = {};
  enum : uint8_t { kRows = 2 };
  const size_t columns = 3;
  const std::vector<size_t> sizes = {2, 3};
  const auto expect = [&](const std::string& shape, const auto& track) {
    const auto trainer = [&](relight::Run& run) {
      track(run);
      for ([[maybe_unused]] const int64_t step : run.Steps(2)) run.Track("w", data, {7});
    };
    EXPECT_CONTAINS(Refusal(trainer), "'w' went from F32" + shape);
  };
  expect("[2,3]", [&](relight::Run& run) { run.Track("w", data, {kRows, columns}); });
  expect("[2,3]", [&](relight::Run& run) { run.Track("w", data, sizes); });
  expect("[2,3]", [&](relight::Run& run) { run.Track("w", data, std::array<int, 2>{2, 3}); });
  expect("[2,3]", [&](relight::Run& run) { run.Track("w", data, {sizes.begin(), sizes.end()}); });
  expect("[2,3]", [&](relight::Run& run) { run.Track("w", data, {{2, 3}}); });
  expect("[3]", [&](relight::Run& run) { run.Track("w", data, {columns}); });
  expect("[3]", [&](relight::Run& run) { run.Track("w", data, columns); });
  expect("[3]", [&](relight::Run& run) { run.Track("w", data, 3, RELIGHT_ALLOW_NON_FINITE); });
  expect("[3]", [&](relight::Run& run) { run.Track("w", data, RELIGHT_F32, 3U); });
}

TEST(Tracking, ANameIsRefusedASecondThingBeforeTheLoop) {
  float layers[2][4] = {};
  std::vector<int> lists[2];
  const std::function<void(relight::Run&, int)> ways[] = {
      [&](relight::Run& run, int i) { run.Track("w", layers[i], {4}); },
      [&](relight::Run& run, int i) { run.Track("w", layers[i][0]); },
      [&](relight::Run& run, int i) { run.Track("w", lists[i]); }};
  for (const auto& track : ways) {
    const auto twice = [&](relight::Run& run) {
      track(run, 0);
      track(run, 1);
    };
    EXPECT_CONTAINS(Refusal(twice), "'w' is tracked twice");

    const auto moving = [&](relight::Run& run) {
      track(run, 0);
      run.Untrack("w");
      track(run, 1);
      run.Saved();
      track(run, 0);
      for (const int64_t step : run.Steps(3)) track(run, step % 2);
    };
    EXPECT_EQ(Refusal(moving), "");
  }
}

TEST(Tracking, WithoutSavedTheLoopMayMoveEntriesButNotChangeThem) {
  float weights[8] = {};
  const auto refusal = [&](const std::function<void(relight::Run&)>& change) {
    return Refusal([&](relight::Run& run) {
      run.Track("w", weights, {4});
      for (const int64_t step : run.Steps(5)) {
        if (step == 2) change(run);
      }
    });
  };
  EXPECT_EQ(refusal([&](relight::Run& run) { run.Track("w", weights + 4, {4}); }), "");
  EXPECT_CONTAINS(refusal([&](relight::Run& run) { run.Track("w", weights, {8}); }),
                  "'w' went from F32[4] to F32[8]");
  EXPECT_CONTAINS(refusal([](relight::Run& run) { run.Untrack("w"); }), "'w' was untracked");
}

TEST(Tracking, StateBeyondTheFormatsLimitsIsRefusedBeforeTheFirstStep) {
  std::vector<float> weights(5000);
  const auto trainer = [&](relight::Run& run) {
    const std::string name(4000, '\\');  // Six bytes each in the tensor file's header.
    for (size_t i = 0; i < weights.size(); ++i)
      run.Track(name + std::to_string(i), &weights[i], {1});
    for (const int64_t step : run.Steps(1)) ADD_FAILURE() << "it trained step " << step;
  };
  EXPECT_CONTAINS(Refusal(trainer), "beyond its limit");
}

}  // namespace
}  // namespace relight::test
