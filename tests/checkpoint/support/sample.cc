#include "tests/checkpoint/support/sample.h"

#include <random>
#include <stdexcept>

#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/store/lineage.h"
#include "runtime/restore/state_search.h"
#include "tests/support/testing.h"

namespace relight::test {

pb::Entry& Sample::Add(const std::string& name, pb::DType dtype, const std::vector<uint64_t>& shape,
                       pb::Entry::Kind kind) {
  pb::Entry& entry = *state.add_entries();
  entry.set_name(name);
  entry.set_kind(kind);
  entry.set_dtype(dtype);
  entry.mutable_shape()->Assign(shape.begin(), shape.end());
  uint32_t seed = state.id().step();
  for (const unsigned char c : name) seed = seed * 31 + c;
  std::minstd_rand random(seed);
  for (char& byte : bytes.emplace_back(ByteSize(entry), '\0'))
    byte = static_cast<char>(random() >> 8);
  return entry;
}

void Sample::Tie(const std::string& name, int target) {
  pb::Entry& alias = *state.add_entries() = state.entries(target);
  alias.set_alias_of(alias.name());
  alias.set_name(name);
  bytes.push_back(bytes[target]);
}

absl::Status Sample::Read(int entry, uint64_t offset, absl::Span<char> into) {
  if (!state.entries(entry).alias_of().empty() || into.empty() || offset % kChunkBytes != 0 ||
      into.size() != std::min<uint64_t>(kChunkBytes, bytes[entry].size() - offset)) {
    throw std::logic_error("a read broke the source's contract");
  }
  bytes[entry].copy(into.data(), into.size(), offset);
  return absl::OkStatus();
}

pb::StateId Id(int64_t step, uint32_t lineage, uint32_t revision) {
  pb::StateId id;
  id.set_step(step);
  id.set_lineage(lineage);
  id.set_revision(revision);
  return id;
}

Sample SmallSample(const pb::StateId& id) {
  Sample sample;
  *sample.state.mutable_id() = id;
  sample.state.set_taken_unix_ms(id.step() * 1000);
  sample.Add("mask", pb::U8, {7});
  sample.Add("weights", pb::F32, {3, 5});
  sample.Tie("head", 1);
  sample.Add("count", pb::I64, {}, pb::Entry::VALUE);
  sample.Add("rng", pb::U8, {100}, pb::Entry::VALUE);
  sample.Add("loader", pb::U8, {11}, pb::Entry::BLOB);
  sample.Add("nothing", pb::F16, {4, 0});
  return sample;
}

absl::StatusOr<std::string> Save(Store& store, const pb::History& history, Sample sample) {
  sample.state.mutable_id()->set_lineage(CurrentLineage(history));
  return store.Save(sample.state, history, sample);
}

absl::StatusOr<std::string> SaveStep(Store& store, const pb::History& history, int64_t step) {
  return Save(store, history, SmallSample(Id(step)));
}

absl::StatusOr<std::vector<std::string>> ReadBytes(Reader& reader) {
  std::vector<std::string> bytes(reader.state().entries_size());
  RETURN_IF_ERROR(reader.ReadAll([&](int entry, uint64_t offset, std::string_view piece) {
    if (offset != bytes[entry].size() || offset % kChunkBytes != 0 || piece.empty()) {
      throw std::logic_error("a piece broke the sink's contract");
    }
    bytes[entry] += piece;
    return absl::OkStatus();
  }));
  return bytes;
}

absl::StatusOr<Resumed> Resume(Store& store, const pb::History& history,
                               std::optional<int64_t> step,
                               absl::FunctionRef<absl::Status(Checkpoint&)> load) {
  pb::ToWorker::Plan plan;
  if (step) plan.set_resume_step(*step);
  StateSearch search("the run", plan, {}, [&] { return store.List(history); });
  RETURN_IF_ERROR(search.Find([&](const RestoreCandidate& candidate) {
    ASSIGN_OR_RETURN(Checkpoint checkpoint, store.Open(candidate.checkpoint));
    return load(checkpoint);
  }));
  if (!search.chosen()) return Resumed();
  return Resumed{search.chosen()->id, search.chosen()->name, search.passed_over()};
}

absl::StatusOr<Resumed> ResumeSmall(Store& store, const pb::History& history,
                                    std::optional<int64_t> step) {
  return Resume(store, history, step, [](Checkpoint& checkpoint) -> absl::Status {
    RETURN_IF_ERROR(checkpoint.Verify());
    ASSIGN_OR_RETURN(const auto bytes, ReadBytes(checkpoint.reader));
    if (bytes != SmallSample(checkpoint.reader.state().id()).bytes) {
      throw std::logic_error(checkpoint.reader.path() + " verified with the wrong bytes");
    }
    return absl::OkStatus();
  });
}

std::vector<int64_t> Steps(Store& store, const pb::History& history) {
  const Listing listing = Must(store.List(history));
  std::vector<int64_t> steps;
  steps.reserve(listing.candidates.size());
  for (const Candidate& candidate : listing.candidates) steps.push_back(candidate.id.step());
  return steps;
}

}  // namespace relight::test
