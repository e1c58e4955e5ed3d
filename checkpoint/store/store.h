// The checkpoints of one run directory.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/format/reader.h"
#include "checkpoint/format/source.h"
#include "checkpoint/fs/file_system.h"
#include "checkpoint/store/survey.h"
#include "proto/options.pb.h"
#include "proto/state.pb.h"

namespace relight {

// Something on disk that claims to be a checkpoint. One state may have several.
struct Candidate {
  pb::StateId id;
  std::string path;  // Its directory.
  bool in_mirror = false;
  // Why it cannot be whole: a file is missing or has the wrong size, or the manifest is damaged.
  // If OK, only reading it can tell.
  absl::Status problem;
  std::string manifest_path;
  std::string tensor_path;
  bool left_early = false;  // It can be read, but no run resumes from it.
};

struct Listing {
  // Newest first, and for each state the run directory's copy first. Abandoned lineages and runs
  // that were set aside are left out. Empty only if no checkpoint exists.
  std::vector<Candidate> candidates;
  // Why the mirror could not be listed. Do not start from step 0 unless this is OK.
  absl::Status mirror_problem;
};

// An open checkpoint, or one rank's part of it.
struct Checkpoint {
  Reader reader;
  std::optional<Reader> frozen;      // Its frozen entries, if it has any.
  std::optional<Reader> own_frozen;  // With several ranks, those that are not replicated.

  std::vector<Reader*> readers();

  absl::Status Verify();
};

// Holds no state of its own. One process at a time may Save and Prune, and one SaveFrozen
// for each number; any number may read meanwhile.
class Store {
 public:
  // `dir` must exist for a save. `mirror` may be empty.
  Store(FileSystem& fs, std::string dir, std::string mirror = "");

  const std::string& dir() const { return dir_; }

  // On OK the checkpoint survives power loss, and its directory is returned. On error the partial
  // files are gone, older checkpoints are untouched, and the call can be repeated with a new
  // source. I/O errors carry kind kStorage. Replaces a checkpoint with the same id. The state's
  // frozen set must have been saved. A state of one rank among several is only written as a part:
  // see parts.h.
  absl::StatusOr<std::string> Save(const pb::State& state, const pb::History& history,
                                   Source& source);

  // Save, but on a full disk it first deletes older checkpoints that nothing keeps, down to the
  // last whole one, and then writes to the mirror.
  absl::StatusOr<std::string> SaveWhereThereIsRoom(const pb::State& state,
                                                   const pb::History& history, Source& source);

  // Removes what keep_last, keep_every and keep_best do not keep. The newest whole checkpoint and
  // all newer ones stay, and nothing goes unless it opens.
  absl::Status Prune(const pb::Options& options, const pb::History& history);

  // The newest whole checkpoint in the run directory. Reads no older one.
  absl::StatusOr<std::optional<pb::StateId>> Newest(const pb::History& history);

  // kMismatched if a checkpoint has a newer format or belongs to another run.
  absl::StatusOr<Listing> List(const pb::History& history);

  // A damaged or unavailable copy is a reason to pass the candidate over, and names its path.
  absl::StatusOr<Checkpoint> Open(const Candidate& candidate);
  // The same for the part of a rank from 1 up. `whole` is the manifest that Open has read.
  absl::StatusOr<Checkpoint> OpenRank(const Candidate& candidate, const pb::Manifest& whole,
                                      int rank);

  // The entries that states with this `frozen_id` share. Saved like a checkpoint.
  absl::Status SaveFrozen(uint64_t frozen_id, const pb::State& entries, Source& source);
  // Whether the run directory itself has a set that opens. Reads no tensor bytes.
  bool HasFrozen(uint64_t frozen_id);
  // From the run directory, or else the mirror.
  absl::StatusOr<Reader> OpenFrozen(uint64_t frozen_id);

 private:
  // Says whether it deleted a checkpoint.
  absl::StatusOr<bool> MakeRoom(const pb::State& state, const pb::History& history);
  absl::StatusOr<std::string> SaveToMirror(const pb::State& state, const pb::History& history,
                                           Source& source);
  absl::StatusOr<Checkpoint> WithFrozen(const Candidate& candidate, Reader reader);
  absl::StatusOr<Reader> OpenFrozenIn(const std::vector<std::string>& roots, uint64_t frozen_id);

  FileSystem& fs_;
  std::string dir_;
  std::string mirror_;
};

}  // namespace relight
