// Carries out --fresh in the mirror. There a move may be slow or refused, so nothing depends on it:
// the runs that `history` replaces stop counting at once, and each moves into set-aside/RUN later.
// The mirror must have `history` on record. Any call may be killed, and the next goes on.
#pragma once

#include <string>

#include "absl/time/time.h"
#include "checkpoint/fs/file_system.h"
#include "proto/state.pb.h"

namespace relight {

// kMismatched if the mirror knows of a run that has replaced this one.
absl::Status CheckNotReplaced(FileSystem& fs, const std::string& mirror,
                              const pb::History& history);

// Whether the mirror still has the lineages of such a run, which move last.
absl::StatusOr<bool> HasReplacedRuns(FileSystem& fs, const std::string& mirror,
                                     const pb::History& history);

// Whether all of the mirror's copies of a script's checkpoints are those of such a run.
absl::StatusOr<bool> ScriptCopiesAreReplaced(FileSystem& fs, const std::string& mirror,
                                             const pb::History& history);

// Marks those copies and keeps the old run.pb. Call it before the new run's is written.
absl::Status PrepareForNewRecord(FileSystem& fs, const std::string& mirror,
                                 const pb::History& history);

// Moves only checkpoints: those of this name, or else all. `root` may be a run directory too.
absl::Status SetReplacedCheckpointsAside(FileSystem& fs, const std::string& root,
                                         const pb::History& history, const std::string& name = "");

// A new checkpoint has to wait for the pass, so only the last pass moves all of a large old run.
inline absl::Duration TimeForMoving(bool is_last_pass) {
  return is_last_pass ? absl::InfiniteDuration() : absl::Seconds(3);
}

// Moves checkpoints, lowest step first: at least one, and more until `deadline`. Once all have
// moved, gives a folder that has some. Otherwise "".
absl::StatusOr<std::string> SetReplacedRunsAside(FileSystem& fs, const std::string& mirror,
                                                 const pb::History& history, absl::Time deadline);

// The same for the marked copies of a script's checkpoints.
absl::StatusOr<std::string> SetReplacedScriptCopiesAside(FileSystem& fs, const std::string& mirror,
                                                         const pb::History& history,
                                                         absl::Time deadline);

}  // namespace relight
