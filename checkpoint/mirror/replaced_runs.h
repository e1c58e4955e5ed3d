// Carries out --fresh in the mirror. There a move may be slow or refused, so nothing depends on it:
// the runs that `history` replaces stop counting at once, and each moves into set-aside/RUN later.
// The mirror must have `history` on record. Any call may be killed, and the next goes on.
#pragma once

#include <string>

#include "absl/time/time.h"
#include "checkpoint/fs/file_system.h"
#include "proto/state.pb.h"

namespace relight {

// Whether the mirror still has the lineages of such a run, which move last.
absl::StatusOr<bool> HasReplacedRuns(FileSystem& fs, const std::string& mirror,
                                     const pb::History& history);

// Whether all of the mirror's copies of a script's checkpoints are those of such a run.
absl::StatusOr<bool> ScriptCopiesAreReplaced(FileSystem& fs, const std::string& mirror,
                                             const pb::History& history);

// Marks those copies and keeps the old run.pb. Call it before the new run's is written.
absl::Status PrepareForNewRecord(FileSystem& fs, const std::string& mirror,
                                 const pb::History& history);

// Moves the checkpoints that have this name.
absl::Status SetReplacedCheckpointAside(FileSystem& fs, const std::string& mirror,
                                        const pb::History& history, const std::string& name);

// Moves checkpoints, lowest step first: at least one, and more until `deadline`. Once all have
// moved, gives a folder that has some. Otherwise "".
absl::StatusOr<std::string> SetReplacedRunsAside(FileSystem& fs, const std::string& mirror,
                                                 const pb::History& history, absl::Time deadline);

// Moves the marked copies. Gives a folder that it has moved one into, or "".
absl::StatusOr<std::string> SetReplacedScriptCopiesAside(FileSystem& fs, const std::string& mirror,
                                                         const pb::History& history);

}  // namespace relight
