// Entries that are tracked as frozen, and change all the same.
#include <filesystem>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "tests/support/training.h"

namespace relight::test {
namespace {

constexpr uint64_t kLayerBytes = 10'000 * sizeof(float);

int64_t FrozenSets(const Training& training) {
  std::error_code ignored;
  return std::distance(std::filesystem::directory_iterator(training.dir() + "/frozen", ignored),
                       {});
}

TEST(Frozen, AnEntryThatChangesIsNamedAndSurvivesFaultsInEveryTier) {
  const std::string model = "width=10000 layers=6 thawing=2 thaw_from=12 thaw_every=20 ";
  const std::string undisturbed = Training(model).Undisturbed();
  for (const char* tier : {"", "gpu", "gpu --device-slots=0", "--host-slots=0"}) {
    const Training training(absl::StrCat(model, "--snapshot-every=1 --checkpoint-every=5 ", tier));
    const Trained trained = training.Run("", {{"RELIGHT_INJECT", "segv@13,segv@25,segv@45"}});
    EXPECT_EQ(training.Faults().size(), 3U) << trained;
    EXPECT_EQ(trained.digest, undisturbed) << trained;
    EXPECT_CONTAINS(trained.err, "warning: 'layer");
    EXPECT_LT(std::filesystem::file_size(training.CheckpointFile(60)), 4 * kLayerBytes);
    EXPECT_EQ(training.Run().digest, undisturbed);
  }
}

TEST(Frozen, AChangeInTheLastStepIsSaved) {
  const Training training("alone layers=2 thawing=1 thaw_from=59");
  const std::string digest = training.Run().digest;
  const Trained again = training.Run();
  EXPECT_CONTAINS(again.out, "restored 60\n");
  EXPECT_EQ(again.digest, digest);
}

TEST(Frozen, TheStateAtABreakHasItsChange) {
  const std::string model = "alone layers=2 thawing=1 thaw_from=20 ";
  const Training training(model + "break=20");
  const std::string digest = training.Run().digest;
  EXPECT_EQ(FrozenSets(training), 2);
  EXPECT_EQ(training.Run().digest, digest);
}

TEST(Frozen, ANanInItIsAFault) {
  const Training training("layers=2 thawing=1 thaw_from=20 --snapshot-every=1");
  const Trained trained = training.Run("layer_nan=20");
  ASSERT_EQ(training.Faults().size(), 1U) << trained;
  EXPECT_EQ(training.LastFault().kind(), pb::NON_FINITE);
  EXPECT_EQ(trained.digest, training.Undisturbed());
}

TEST(Frozen, ASetThatKeepsChangingIsNotWrittenAgainAndAgain) {
  const Training training("layers=12 thawing=10 thaw_every=5 --keep-every=5");
  const std::string digest = training.Run().digest;
  EXPECT_EQ(FrozenSets(training), 3);
  EXPECT_EQ(training.Run("--resume-step=10").digest, digest);
}

TEST(Frozen, WhatOnlyMayBeFrozenIsWrittenOnceIfItIsLargeAndStaysTheSame) {
  const std::pair<const char*, int> cases[] = {
      {"width=10000 thawing=1", 1}, {"width=10000 thawing=3", 0}, {"width=100", 0}};
  for (const auto& [model, sets] : cases) {
    const Training training(absl::StrCat("layers=3 maybe --keep-every=10 ", model));
    const Trained trained = training.Run("", {{"RELIGHT_INJECT", "segv@25"}});
    EXPECT_EQ(training.Faults().size(), 1U) << trained;
    EXPECT_EQ(trained.digest, training.Undisturbed());
    EXPECT_EQ(FrozenSets(training), sets) << model;
    EXPECT_LACKS(trained.err, "frozen");
  }
}

TEST(Frozen, ASetThatCannotBeWrittenGoesIntoTheCheckpoints) {
  const Training training("layers=2");
  std::filesystem::create_directories(training.dir());
  std::filesystem::create_symlink("nowhere/at/all", training.dir() + "/frozen");
  const Trained trained = training.Run("steps=30");
  EXPECT_EQ(trained.exit_code, 0) << trained;
  EXPECT_CONTAINS(trained.err, "could not write the frozen entries");
  EXPECT_CONTAINS(training.Run().out, "restored 30\n");
}

}  // namespace
}  // namespace relight::test
