// Training states whose every byte is known.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/store/store.h"

namespace relight::test {

// A state with its bytes. As a source, it holds its reader to the contract.
struct Sample : Source {
  pb::State state;
  std::vector<std::string> bytes;  // By entry.

  // The bytes follow from the name and the step.
  pb::Entry& Add(const std::string& name, pb::DType dtype, const std::vector<uint64_t>& shape,
                 pb::Entry::Kind kind = pb::Entry::TENSOR);
  void Tie(const std::string& name, int target);

  absl::Status Read(int entry, uint64_t offset, absl::Span<char> into) override;
};

pb::StateId Id(int64_t step, uint32_t lineage = 0, uint32_t revision = 0);

// A few hundred bytes, with an entry of each sort.
Sample SmallSample(const pb::StateId& id);

// Saves a sample, by default the small one, in the history's current lineage.
absl::StatusOr<std::string> Save(Store& store, const pb::History& history, Sample sample);
absl::StatusOr<std::string> SaveStep(Store& store, const pb::History& history, int64_t step);

// Each entry's bytes.
absl::StatusOr<std::vector<std::string>> ReadBytes(Reader& reader);

struct Resumed {
  std::optional<pb::StateId> id;  // Nothing if the run starts anew.
  std::string path;
  std::vector<std::string> passed_over;
};

// Searches `store` as a worker without snapshots does.
absl::StatusOr<Resumed> Resume(Store& store, const pb::History& history,
                               std::optional<int64_t> step,
                               absl::FunctionRef<absl::Status(Checkpoint&)> load);
// Resumes, and throws unless what is accepted has the bytes of its small sample.
absl::StatusOr<Resumed> ResumeSmall(Store& store, const pb::History& history,
                                    std::optional<int64_t> step = std::nullopt);

// The steps of the listed checkpoints, newest first.
std::vector<int64_t> Steps(Store& store, const pb::History& history);

}  // namespace relight::test
