// Checkpoints of several ranks. Each rank's part is written on its own, on any machine, and one
// committer makes a checkpoint of them once all are there.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/format/reader.h"
#include "checkpoint/format/source.h"
#include "checkpoint/fs/file_system.h"

namespace relight {

// The parts of one state that wait for their commit.
struct PartSet {
  std::string path;
  pb::StateId id;
  int ranks = 0;
  uint64_t job_id = 0;
  std::set<int> written;
};

// Those that count in `history`, newest first.
absl::StatusOr<std::vector<PartSet>> ListPartSets(FileSystem& fs, const std::string& root,
                                                  const pb::History& history);

// Durably writes the part of `state.rank()`, unless it is there. Errors are the source's or the
// disk's, as they came.
absl::Status WritePart(FileSystem& fs, const std::string& root, const pb::State& state,
                       const pb::History& history, Source& source);

struct PartsCommitted {
  std::optional<pb::StateId> newest;  // Of those that this call committed.
  uint64_t bytes = 0;
  std::vector<std::string> warnings;
};

// Commits every set that is complete, and removes those that will never be. One caller at a time.
absl::StatusOr<PartsCommitted> CommitParts(FileSystem& fs, const std::string& root,
                                           const pb::History& history);

struct OpenedPart {
  Reader reader;
  std::string manifest_path;
};

// The part of `rank`, from 1 up, in the checkpoint folder whose manifest is `whole`.
absl::StatusOr<OpenedPart> OpenPart(FileSystem& fs, const std::string& folder,
                                    const pb::Manifest& whole, int rank);

}  // namespace relight
