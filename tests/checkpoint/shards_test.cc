// How one shard is made from others.
#include "checkpoint/format/shards.h"

#include <random>

#include "checkpoint/format/entries.h"
#include "checkpoint/format/match.h"
#include "tests/checkpoint/support/sample.h"
#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

using Numbers = std::vector<uint64_t>;

pb::Entry Placed(const Numbers& shape, const Numbers& offset, const Numbers& whole) {
  pb::Entry entry;
  entry.set_name("w");
  entry.mutable_shape()->Add(shape.begin(), shape.end());
  entry.mutable_place()->mutable_offset()->Add(offset.begin(), offset.end());
  entry.mutable_place()->mutable_whole_shape()->Add(whole.begin(), whole.end());
  return entry;
}

// Each element of a U8[4,5,3] holds its own number.
std::string BytesOf(const Box& box) {
  std::string bytes;
  for (uint64_t i = box.begin[0]; i < box.end[0]; ++i) {
    for (uint64_t j = box.begin[1]; j < box.end[1]; ++j) {
      for (uint64_t k = box.begin[2]; k < box.end[2]; ++k) {
        bytes += static_cast<char>((i * 5 + j) * 3 + k);
      }
    }
  }
  return bytes;
}

TEST(Shards, AnyBlockIsMadeFromAnyOthersWithEachElementCopiedOnce) {
  std::mt19937 random(7);  // NOLINT(*-random-generator-seed)
  const auto any_shard = [&] {
    Shard shard{pb::U8, {4, 5, 3}, {}};
    for (const uint64_t length : shard.whole_shape) {
      const bool all = random() % 2 == 0;
      const uint64_t begin = shard.box.begin.emplace_back(all ? 0 : random() % length);
      shard.box.end.push_back(all ? length : begin + random() % (length - begin + 1));
    }
    return shard;
  };
  for (int round = 0; round < 2000; ++round) {
    const Shard wanted = any_shard();
    std::string made(BytesOf(wanted.box).size(), -1);
    Assembly assembly(wanted);
    while (!assembly.complete()) {
      ASSERT_NE(made.find(static_cast<char>(-1)), std::string::npos);
      const Shard other = any_shard();
      for (const Stretch& one : assembly.Take(other)) {
        ASSERT_EQ(made.substr(one.to, one.bytes), std::string(one.bytes, -1));
        made.replace(one.to, one.bytes, BytesOf(other.box).substr(one.from, one.bytes));
      }
    }
    ASSERT_EQ(made, BytesOf(wanted.box)) << "round " << round;
  }
}

TEST(Shards, OnlyTheChunksThatHoldAStretchAreReadAndEachIsVerified) {
  const ScratchDir folder;
  Store store(RealFileSystem(), folder / "");
  Sample sample;
  sample.Add("w", pb::U8, {uint64_t{3} * kChunkBytes});
  const std::string path = Must(store.Save(sample.state, {}, sample));
  std::string file = ReadFile(path + "/rank-0.safetensors");
  file.back() ^= 1;
  WriteFile(path + "/rank-0.safetensors", file);
  Reader reader =
      Must(Reader::Open(RealFileSystem(), path + "/manifest.pb", path + "/rank-0.safetensors"));

  std::string read(kChunkBytes + 10, '\0');
  const auto from = [&](uint64_t offset) {
    const auto sink = [&](int, uint64_t to, std::string_view bytes) {
      read.replace(to, bytes.size(), bytes);
      return absl::OkStatus();
    };
    Staging staging;
    return ReadStretches(reader, {{0, {{offset, 0, read.size()}}}}, sink, staging);
  };
  ASSERT_TRUE(from(kChunkBytes - 10).ok());
  EXPECT_TRUE(read == sample.bytes[0].substr(kChunkBytes - 10, read.size()));
  EXPECT_TRUE(absl::IsDataLoss(from(kChunkBytes - 9)));
}

TEST(Shards, OneThatIsNotWithinItsWholeIsInvalid) {
  EXPECT_TRUE(CheckEntry(Placed({0, 3}, {4, 0}, {4, 3})).ok());
  for (const pb::Entry& entry :
       {Placed({2, 3}, {3, 0}, {4, 3}), Placed({2, 3}, {UINT64_MAX, 0}, {4, 3}),
        Placed({2, 3}, {0}, {4, 3}), Placed({2, 3}, {0, 0}, {uint64_t{1} << 62, 3})}) {
    EXPECT_TRUE(absl::IsInvalidArgument(CheckEntry(entry).status())) << Describe(entry);
  }
}

TEST(Shards, MatchByTheirWholeAndNotByTheirShape) {
  const auto fit = [](const pb::Entry& then, int saved_ranks, const pb::Entry& now, int ranks) {
    pb::State saved;
    pb::State tracked;
    *saved.add_entries() = then;
    *tracked.add_entries() = now;
    saved.set_ranks(saved_ranks);
    tracked.set_ranks(ranks);
    const auto plan = MatchEntries(saved, tracked, "x", false);
    if (!plan.ok()) return std::string("refused");
    return std::string(plan->loads.at(0).resharded ? "resharded" : "same");
  };
  const pb::Entry half = Placed({4}, {0}, {8});
  pb::Entry unplaced = half;
  unplaced.clear_place();
  EXPECT_EQ(fit(half, 2, half, 2), "same");
  EXPECT_EQ(fit(half, 2, Placed({4}, {4}, {8}), 2), "resharded");
  EXPECT_EQ(fit(half, 2, Placed({4}, {0}, {16}), 4), "refused");
  EXPECT_EQ(fit(unplaced, 2, half, 2), "same");
  EXPECT_EQ(fit(half, 2, unplaced, 4), "refused");
  EXPECT_EQ(fit(half, 2, unplaced, 1), "refused");
  EXPECT_EQ(fit(unplaced, 1, Placed({2}, {2}, {4}), 2), "resharded");
  EXPECT_EQ(fit(Placed({2}, {0}, {4}), 2, unplaced, 1), "resharded");
}

}  // namespace
}  // namespace relight::test
