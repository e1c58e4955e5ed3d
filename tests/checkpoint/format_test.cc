#include <algorithm>

#include "absl/crc/crc32c.h"
#include "base/error.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/format/match.h"
#include "checkpoint/format/record.h"
#include "tests/checkpoint/support/memory_file_system.h"
#include "tests/checkpoint/support/run.h"

namespace relight::test {
namespace {

class Format : public ::testing::Test {
 protected:
  Reader Saved(const Sample& sample) {
    const std::string folder = Must(Save(run_.store, run_.history, sample));
    manifest_ = JoinPath(folder, kManifestName);
    tensors_ = JoinPath(folder, kTensorFileName);
    return Must(Reader::Open(fs_, manifest_, tensors_));
  }
  absl::Status Verify() {
    ASSIGN_OR_RETURN(Reader reader, Reader::Open(fs_, manifest_, tensors_));
    return reader.Verify();
  }
  // With a right checksum, so that only the validator can refuse it.
  void Rewrite(pb::Manifest manifest) {
    manifest.clear_crc32c();
    fs_.Bytes(manifest_) = EncodeRecord(manifest);
  }
  std::string Refusal(const Sample& sample) {
    const absl::Status status = Save(run_.store, run_.history, sample).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
    EXPECT_EQ(run_.LocalSteps(), StepList{});
    return std::string(status.message());
  }

  MemoryFileSystem fs_;
  RunDir run_{fs_, "/run"};
  std::string manifest_, tensors_;
};

std::string Framed(std::string body) {
  const uint32_t crc = Crc32c(body);
  return body.append(1, '\x7d').append(reinterpret_cast<const char*>(&crc), sizeof crc);
}

TEST_F(Format, TheChecksumIsStandardCrc32c) {
  EXPECT_EQ(Crc32c("123456789"), 0xe3069283);
  Sample sample;
  sample.Add("noise", pb::U8, {40'000});
  for (const size_t size : {0, 1024, 1025, 4000, 32'767, 32'768}) {
    const std::string_view bytes(sample.bytes[0].data(), size);
    EXPECT_EQ(absl::crc32c_t{Crc32c(bytes)}, absl::ComputeCrc32c(bytes)) << size;
  }
}

// Like a GPU at its slowest, it copies nothing until it is awaited.
struct LateCopies : Source {
  explicit LateCopies(const Sample& sample) : sample(sample) {}

  absl::Status Read(int entry, uint64_t offset, absl::Span<char> into) override {
    queued.emplace_back(into.data(),
                        std::string_view(sample.bytes[entry]).substr(offset, into.size()));
    return absl::OkStatus();
  }
  absl::Status Await() override {
    for (const auto& [to, from] : std::exchange(queued, {})) from.copy(to, from.size());
    return absl::OkStatus();
  }

  const Sample& sample;
  std::vector<std::pair<char*, std::string_view>> queued;
};

TEST_F(Format, CopiesThatAreOnlyQueuedAreAwaitedBeforeTheirBufferIsUsed) {
  Sample sample = SmallSample(Id(5));
  sample.Add("more than all buffers", pb::U8, {(34 << 20) + 1});
  LateCopies late(sample);
  const std::string folder = Must(run_.store.Save(sample.state, run_.history, late));
  Reader reader =
      Must(Reader::Open(fs_, JoinPath(folder, kManifestName), JoinPath(folder, kTensorFileName)));

  std::vector<int> entries;
  std::vector<std::string> loaded;
  for (const std::string& bytes : sample.bytes) {
    entries.push_back(static_cast<int>(loaded.size()));
    loaded.emplace_back(bytes.size(), '?');
  }
  const auto sink = [&](int entry, uint64_t offset, std::string_view bytes) {
    late.queued.emplace_back(loaded[entry].data() + offset, bytes);
    return absl::OkStatus();
  };
  EXPECT_OK(reader.ReadAll(entries, sink, late));
  EXPECT_TRUE(loaded == sample.bytes);
}

TEST_F(Format, ASummaryIsAllButTheEntriesAndStillSeesEveryFlippedBit) {
  pb::Manifest expected = Saved(SmallSample(Id(5))).manifest();
  expected.clear_locations();
  expected.mutable_state()->clear_entries();
  std::string& bytes = fs_.Bytes(manifest_);
  EXPECT_EQ(Must(DecodeSummary(bytes, "m")).DebugString(), expected.DebugString());
  for (size_t bit = 0; bit < bytes.size() * 8; ++bit) {
    bytes[bit / 8] ^= 1 << bit % 8;
    ASSERT_TRUE(absl::IsDataLoss(DecodeSummary(bytes, "m").status())) << bit;
    bytes[bit / 8] ^= 1 << bit % 8;
  }
}

TEST_F(Format, EverySortOfEntryComesBack) {
  Sample sample = SmallSample(Id(5));
  for (int dtype = pb::DType_MIN; dtype <= pb::DType_MAX; ++dtype) {
    sample.Add(pb::DType_Name(dtype), static_cast<pb::DType>(dtype), {3});
  }
  sample.Tie("count again", 3);
  Reader reader = Saved(sample);
  EXPECT_EQ(Must(ReadBytes(reader)), sample.bytes);
  for (int i = 0; i < sample.state.entries_size(); ++i) {
    std::string bytes(sample.bytes[i].size(), '?');
    EXPECT_OK(reader.ReadEntry(i, absl::MakeSpan(bytes)));
    EXPECT_EQ(bytes, sample.bytes[i]);
    EXPECT_EQ(reader.manifest().locations(i).offset() % DTypeSize(sample.state.entries(i).dtype()),
              0);
  }
  std::string too_long(61, '?');
  EXPECT_CONTAINS(reader.ReadEntry(1, absl::MakeSpan(too_long)).message(), "60 bytes, not 61");
  EXPECT_FALSE(reader.ReadEntry(99, {}).ok());
}

TEST_F(Format, AStateWithoutEntriesComesBack) {
  Reader reader = Saved(Sample());
  EXPECT_OK(reader.Verify());
  EXPECT_EQ(reader.state().entries_size(), 0);
}

TEST_F(Format, TiedEntriesAreStoredOnce) {
  Sample sample;
  sample.Add("embedding", pb::U8, {100'000});
  sample.Tie("head", 0);
  Saved(sample);
  EXPECT_EQ(fs_.Bytes(tensors_).size(), 4096 + 100'000);
}

TEST_F(Format, EveryFlippedBitIsDetected) {
  const Reader intact = Saved(SmallSample(Id(5)));
  for (const std::string& path : {manifest_, tensors_}) {
    std::string& bytes = fs_.Bytes(path);
    for (size_t bit = 0; bit < bytes.size() * 8; ++bit) {
      bytes[bit / 8] ^= 1 << bit % 8;
      ASSERT_TRUE(absl::IsDataLoss(Verify())) << path << " bit " << bit;
      bytes[bit / 8] ^= 1 << bit % 8;
    }
  }
  EXPECT_OK(Verify());
}

TEST_F(Format, EveryTruncationAndAnyAdditionIsDetected) {
  Saved(SmallSample(Id(5)));
  for (const std::string& path : {manifest_, tensors_}) {
    const std::string whole = fs_.Bytes(path);
    for (size_t size = 0; size < whole.size() + 16; ++size) {
      (fs_.Bytes(path) = whole).resize(size);
      ASSERT_EQ(absl::IsDataLoss(Verify()), size != whole.size()) << path << " size " << size;
    }
    fs_.Bytes(path) = whole;
  }
}

TEST_F(Format, DamageNamesItsEntryAndNeverReachesTheSink) {
  Sample sample;
  sample.Add("fine", pb::U8, {10});
  sample.Add("large", pb::U8, {3 * kChunkBytes});
  Reader reader = Saved(sample);
  fs_.Bytes(tensors_)[4096 + 10 + kChunkBytes] ^= 1;
  uint64_t delivered = 0;
  const absl::Status status = reader.ReadAll([&](int, uint64_t, std::string_view bytes) {
    delivered += bytes.size();
    return absl::OkStatus();
  });
  EXPECT_CONTAINS(status.message(), tensors_ + ": 'large' is damaged");
  EXPECT_EQ(delivered, 10 + kChunkBytes);
  fs_.Bytes(tensors_).resize(5000);
  EXPECT_CONTAINS(Verify().message(), "cut off at 'large'");
}

TEST_F(Format, AnotherCheckpointsTensorFileIsDetected) {
  Saved(SmallSample(Id(5)));
  const std::string other = fs_.Bytes(tensors_);
  Saved(SmallSample(Id(6)));
  ASSERT_EQ(fs_.Bytes(tensors_).size(), other.size());
  fs_.Bytes(tensors_) = other;
  EXPECT_TRUE(absl::IsDataLoss(Verify()));
}

TEST_F(Format, NamesStayTextAndNeverBecomePaths) {
  Sample sample;
  for (const std::string& name :
       std::vector<std::string>{"../../etc/x", "/", "a\"b\\c", "重み🔥", "two\nlines\x1b[2J",
                                std::string("nul\0byte", 8), "__metadata__", "__metadata___",
                                std::string(kMaxNameBytes, 'n')}) {
    sample.Add(name, pb::U8, {2});
  }
  Reader reader = Saved(sample);
  EXPECT_EQ(Must(ReadBytes(reader)), sample.bytes);
  EXPECT_EQ(reader.state().entries(5).name(), std::string("nul\0byte", 8));
  EXPECT_EQ(reader.manifest().locations(6).key(), "__metadata____");
  EXPECT_EQ(fs_.Files().size(), 3);  // These two and the run's record.
  EXPECT_EQ(Quoted("a\n\x1b"), "'a\\x0a\\x1b'");
}

TEST_F(Format, StatesBeyondTheLimitsAreRefusedByName) {
  const auto with = [](auto change) {
    Sample sample = SmallSample(Id(1));
    change(sample.state, *sample.state.mutable_entries(1));
    return sample;
  };
#define EXPECT_REFUSED(change, words)                                               \
  EXPECT_CONTAINS(Refusal(with([]([[maybe_unused]] pb::State& state,                \
                                  [[maybe_unused]] pb::Entry& entry) { change; })), \
                  words)
  EXPECT_REFUSED(entry.set_name(""), "has no name");
  EXPECT_REFUSED(entry.set_name("mask"), "two entries are named 'mask'");
  EXPECT_REFUSED(entry.set_name(std::string(4097, 'x')), "4097 bytes, and the limit is 4096");
  EXPECT_REFUSED(entry.set_name("caf\xe9"), "not valid UTF-8");
  EXPECT_REFUSED(entry.set_dtype(static_cast<pb::DType>(99)), "unknown dtype 99");
  EXPECT_REFUSED(entry.mutable_shape()->Resize(33, 1), "33 dimensions");
  EXPECT_REFUSED(entry.mutable_shape()->Resize(4, uint64_t{1} << 32), "beyond the limit");
  EXPECT_REFUSED(entry.set_alias_of("loader"), "'weights' is tied to 'loader'");
  EXPECT_REFUSED(entry.add_shape(2), "'head' is tied to 'weights'");
  EXPECT_REFUSED(state.set_fingerprint("\xff"), "fingerprint");
  EXPECT_REFUSED(state.mutable_id()->set_step(-1), "negative");
  EXPECT_REFUSED(state.set_run_id("other"), "run 'other'");
  EXPECT_REFUSED(state.mutable_entries(0)->set_shape(0, uint64_t{1} << 48), "manifest would be");
  EXPECT_REFUSED(for (int i = 0; i < kMaxEntries; ++i) state.add_entries(), "limit is 1000000");
#undef EXPECT_REFUSED
}

TEST_F(Format, AManifestThatLiesIsRefused) {
  const pb::Manifest honest = Saved(SmallSample(Id(5))).manifest();
  using Lie = void (*)(pb::Manifest&);
  for (const Lie lie : std::initializer_list<Lie>{
           [](pb::Manifest& m) { m.set_chunk_bytes(0); },
           [](pb::Manifest& m) { m.clear_tensor_files(); },
           [](pb::Manifest& m) { m.mutable_tensor_files(0)->set_header_bytes(~uint64_t{0}); },
           [](pb::Manifest& m) { m.mutable_tensor_files(0)->clear_header_crc32c(); },
           [](pb::Manifest& m) { m.mutable_locations()->RemoveLast(); },
           [](pb::Manifest& m) { m.mutable_locations(0)->clear_crc32c(); },
           [](pb::Manifest& m) { m.mutable_locations(0)->set_offset(0); },
           [](pb::Manifest& m) { m.mutable_locations(0)->set_offset(~uint64_t{0}); },
           [](pb::Manifest& m) { m.mutable_locations(2)->set_offset(0); },
           [](pb::Manifest& m) { m.mutable_locations(3)->set_value("too long for it"); },
           [](pb::Manifest& m) { m.mutable_state()->mutable_entries(2)->set_alias_of("head"); }}) {
    pb::Manifest manifest = honest;
    lie(manifest);
    Rewrite(manifest);
    EXPECT_CONTAINS(Verify().message(), "manifest.pb is damaged") << manifest.ShortDebugString();
  }
  Rewrite(honest);
  EXPECT_OK(Verify());
}

TEST_F(Format, AManifestThatWouldSwellIsRefusedBeforeItIsParsed) {
  std::string body = "\x08\x01";
  for (int i = 0; i <= kMaxEntries; ++i) body.append("\x2a\0", 2);
  EXPECT_CONTAINS(DecodeManifest(Framed(body), "m").status().message(),
                  "limit of 1000000 locations");
  const std::string nested = Framed("\x08\x01" + std::string(100'000, '\x73'));
  EXPECT_CONTAINS(DecodeManifest(nested, "m").status().message(), "not a Protobuf message");
  EXPECT_CONTAINS(DecodeSummary(nested, "m").status().message(), "not a Protobuf message");
}

TEST_F(Format, UnknownFieldsAreIgnored) {
  Saved(SmallSample(Id(5)));
  std::string& bytes = fs_.Bytes(manifest_);
  bytes = Framed(bytes.substr(0, bytes.size() - 5) + "\x72\x03new");
  EXPECT_OK(Verify());
}

TEST_F(Format, ANewerVersionIsRefusedByNameAndNotPassedOver) {
  run_.Advance(1);
  pb::Manifest manifest = Saved(SmallSample(Id(2))).manifest();
  manifest.set_format_version(2);
  Rewrite(manifest);
  for (const absl::Status& status :
       {Verify(), run_.Resume().status(), ReadHistory(fs_, "/run", "").status()}) {
    EXPECT_CONTAINS(status.message(), "format version 2");
    EXPECT_EQ(ErrorKindOf(status), ErrorKind::kMismatched);
  }
  const absl::Status saved = SaveStep(run_.store, run_.history, 2).status();
  EXPECT_CONTAINS(saved.message(), "format version 2");
  EXPECT_EQ(ErrorKindOf(saved), ErrorKind::kStorage);
}

std::vector<std::pair<int, int>> Pairs(const LoadPlan& plan) {
  std::vector<std::pair<int, int>> pairs;
  pairs.reserve(plan.loads.size());
  for (const auto& load : plan.loads) pairs.emplace_back(load.saved, load.tracked);
  return pairs;
}

TEST(Match, PairsByNameWhateverTheOrderTiesAndBlobLengths) {
  Sample saved, tracked;
  saved.Add("a", pb::F32, {2});
  saved.Tie("b", 0);
  saved.Add("blob", pb::U8, {5}, pb::Entry::BLOB);
  tracked.Add("blob", pb::U8, {9}, pb::Entry::BLOB);
  tracked.Add("b", pb::F32, {2});
  tracked.Add("a", pb::F32, {2});
  using Expected = std::vector<std::pair<int, int>>;
  EXPECT_EQ(Pairs(Must(MatchEntries(saved.state, tracked.state, "x", false))),
            (Expected{{2, 0}, {1, 1}, {0, 2}}));
  EXPECT_EQ(Pairs(Must(MatchEntries(tracked.state, saved.state, "x", false))),
            (Expected{{2, 0}, {0, 2}}));
}

TEST(Match, EveryDifferenceNamesBothSidesOrIsLeftOut) {
  Sample saved, tracked;
  saved.state.set_fingerprint(std::string(500, 'c') + "lr=1");
  tracked.state.set_fingerprint(std::string(500, 'c') + "lr=2");
  saved.Add("same", pb::F32, {2});
  saved.Add("reshaped", pb::F32, {2, 3});
  saved.Add("retyped", pb::F16, {2});
  saved.Add("extra", pb::I64, {}, pb::Entry::VALUE);
  tracked.Add("same", pb::F32, {2});
  tracked.Add("reshaped", pb::F32, {3, 2});
  tracked.Add("retyped", pb::BF16, {2});
  tracked.Add("new", pb::U8, {1});

  const absl::Status status = MatchEntries(saved.state, tracked.state, "here", false).status();
  EXPECT_EQ(ErrorKindOf(status), ErrorKind::kMismatched);
  for (const char* words : {"here: the configuration fingerprint", "lr=1' but", "lr=2'",
                            "'reshaped' is F32[2,3] but the trainer tracks F32[3,2]",
                            "'retyped' is F16[2] but the trainer tracks BF16[2]",
                            "'new' is missing but the trainer tracks U8[1]",
                            "'extra' is value I64[] but the trainer does not track it"}) {
    EXPECT_CONTAINS(status.message(), words);
  }
  const LoadPlan partial = Must(MatchEntries(saved.state, tracked.state, "here", true));
  EXPECT_EQ(Pairs(partial), (std::vector<std::pair<int, int>>{{0, 0}}));
  EXPECT_EQ(partial.left_out.size(), 5);
}

}  // namespace
}  // namespace relight::test
