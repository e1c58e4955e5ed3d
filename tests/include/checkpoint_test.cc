// Reading checkpoints with no Run.
#include "relight/checkpoint.hpp"

#include <array>
#include <filesystem>
#include <numeric>

#include "tests/support/training.h"

namespace relight::test {
namespace {

using Numbers = std::vector<int64_t>;

// "CODE MESSAGE" of the error that `call` throws.
std::string Refusal(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return std::to_string(error.exit_code()) + " " + error.what();
  }
  return "";
}

struct Totals {
  int64_t steps;
  float sum;
};

void Train(const std::string& dir) {
  float weights[6] = {};
  int32_t base[2] = {7, 8};
  Totals totals{};
  std::vector<double> losses;
  std::string note = "a note";
  Run run(dir, Options().Set("keep-every", 2));
  run.Track("weights", weights, {2, 3});
  run.Track("tied", weights, {6});
  run.Track("base", base, {2}, RELIGHT_FROZEN);
  run.Track("totals", totals);
  run.Track("losses", losses);
  run.Track("note", note);
  for (const int64_t step : run.Steps(4)) {
    weights[step] = 1;
    ++totals.steps;
    losses.push_back(0.5);
  }
}

TEST(Checkpoint, GivesEachKindOfEntryAndRefusesAnotherForm) {
  const ScratchDir dir;
  Train(dir.path());
  Checkpoint checkpoint(dir.path());
  EXPECT_EQ(checkpoint.step(), 4);
  EXPECT_EQ(checkpoint.entries().size(), 6U);
  EXPECT_EQ(checkpoint.entries().at("weights").shape, Numbers({2, 3}));

  std::vector<float> tied;
  std::array<int32_t, 2> base{};
  Totals totals{};
  std::vector<double> losses;
  std::string note;
  checkpoint.Read("tied", tied);
  checkpoint.Read("base", base.data(), 2);
  checkpoint.Read("totals", totals);
  checkpoint.Read("losses", losses);
  checkpoint.Read("note", note);
  EXPECT_EQ(tied, std::vector<float>({1, 1, 1, 1, 0, 0}));
  EXPECT_EQ(base[1], 8);
  EXPECT_EQ(totals.steps, 4);
  EXPECT_EQ(losses, std::vector<double>(4, 0.5));
  EXPECT_EQ(note, "a note");

  float weights[2][3] = {};
  checkpoint.Read("weights", weights);
  EXPECT_EQ(weights[1][0], 1);
  const size_t rows = 2;
  tied.assign(6, 0);
  checkpoint.Read("weights", tied.data(), {rows, 3});
  EXPECT_EQ(tied[3], 1);
  EXPECT_CONTAINS(Refusal([&] { checkpoint.Read("weights", tied.data(), {3, rows}); }),
                  "it is F32[2,3], not F32[3,2]");
  EXPECT_CONTAINS(Refusal([&] { checkpoint.Read("weights", tied.data(), 5); }),
                  "it is F32[2,3], not F32[5]");
  EXPECT_CONTAINS(Refusal([&] { checkpoint.Read("base", tied); }), "it is I32[2], not F32[2]");
  EXPECT_CONTAINS(Refusal([&] { checkpoint.Read("bias", tied); }), "65 cannot read 'bias'");
  EXPECT_EQ(tied.size(), 6U);
  EXPECT_EQ(Refusal([&] { Checkpoint missing(dir / "none"); }).substr(0, 3), "64 ");
}

TEST(Checkpoint, PassesOverDamageAndServesAnotherRunAfterItsFolderIsGone) {
  const Training training;
  Train(training.dir());
  Checkpoint opened_before(training.dir());
  FlipLastBit(training.CheckpointFile(4));
  std::string note;
  EXPECT_CONTAINS(Refusal([&] { opened_before.Read("note", note); }), "is damaged");
  EXPECT_CONTAINS(Refusal([&] { Checkpoint named(training.CheckpointFile(4)); }), "is damaged");

  const relight::Run other(training.Beside("other"));
  Checkpoint older(training.dir());
  std::filesystem::remove_all(training.dir());
  std::vector<float> weights;
  older.Read("weights", weights);
  EXPECT_EQ(weights, std::vector<float>({1, 1, 0, 0, 0, 0}));
}

TEST(Checkpoint, OpensWhileItsRunTrainsAndPrunes) {
  const Training training("steps=1000000000 quiet --checkpoint-every=1 --keep-last=1");
  Child trainer = training.Start();
  ASSERT_TRUE(Eventually([&] { return !training.Checkpoints().empty(); }));
  int64_t last = 0;
  for (int changes = 0; changes < 20;) {
    ASSERT_FALSE(trainer.Ended());
    Checkpoint checkpoint(training.dir());
    std::vector<float> weights;
    checkpoint.Read("weights", weights);
    ASSERT_GE(checkpoint.step(), last);
    changes += std::exchange(last, checkpoint.step()) != checkpoint.step();
  }
  trainer.Signal(SIGTERM);
  EXPECT_EXIT_CODE(trainer.Wait(), 75);
}

TEST(Checkpoint, JoinsShardsAndRefusesPiecesWithNoPlace) {
  const Training job("ranks=2 table=columns steps=5", UnderRelight(TestTrainer(), 2));
  ASSERT_EQ(job.Run().exit_code, 0);
  Checkpoint checkpoint(job.dir());
  EXPECT_EQ(checkpoint.entries().at("table").shape, Numbers({7, 3}));
  Numbers table;
  Numbers expected(21);
  std::iota(expected.begin(), expected.end(), 0);
  checkpoint.Read("frozen_table", table);
  EXPECT_EQ(table, expected);

  Numbers piece(4);
  checkpoint.ReadShard("table", piece.data(), Shard({2, 2}, {1, 1}, {7, 3}));
  EXPECT_EQ(piece, Numbers({9, 10, 12, 13}));
  const Shard outside({2, 2}, {6, 1}, {7, 3});
  EXPECT_CONTAINS(Refusal([&] { checkpoint.ReadShard("table", piece.data(), outside); }), "64 ");
  std::string odd;
  const std::string name = "odd \"bytes\"/ü";
  odd.resize(checkpoint.entries().at(name).count);
  EXPECT_CONTAINS(Refusal([&] { checkpoint.Read(name, odd.data(), RELIGHT_U8, odd.size()); }),
                  "each rank has its own piece");
}

}  // namespace
}  // namespace relight::test
