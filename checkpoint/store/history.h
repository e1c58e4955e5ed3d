// A run's identity and lineages on disk. `mirror` is empty if there is none. Whoever holds the
// run directory's lock may write. Calls that take a mirror can hang on a bad mount.
#pragma once

#include <string>

#include "checkpoint/fs/file_system.h"
#include "proto/state.pb.h"

namespace relight {

std::string NewRunId();

// Merges every record and manifest of the run, here and in the mirror. Writes nothing. `run_id` is
// empty if no run has begun. kMismatched if two runs' checkpoints would be mixed or the format is
// newer; kEnvironment if the mirror cannot be reached and `dir` holds no checkpoint.
absl::StatusOr<pb::History> ReadHistory(FileSystem& fs, const std::string& dir,
                                        const std::string& mirror);

// For the start of a command: ReadHistory, but it sets the mirror up, names a new run if there is
// none, and stores the result durably in `dir`.
absl::StatusOr<pb::History> LoadHistory(FileSystem& fs, const std::string& dir,
                                        const std::string& mirror);

// Durably starts the next lineage with `fork`, whose `lineage` is filled in, and gives the new
// history. The next mirror pass carries it over.
absl::StatusOr<pb::History> AppendFork(FileSystem& fs, const std::string& dir,
                                       const pb::History& history, pb::Fork fork);

// Whether there is a checkpoint to resume from, whole or not. Fails as ReadHistory does.
absl::StatusOr<bool> HasState(FileSystem& fs, const std::string& dir, const std::string& mirror);

// Whether there is any checkpoint at all, of whichever run.
absl::StatusOr<bool> HasCheckpoints(FileSystem& fs, const std::string& dir,
                                    const std::string& mirror);

// For --fresh: the history of a new run that disowns all runs here and in the mirror. Moves
// nothing, but sets the mirror up.
absl::StatusOr<pb::History> NameFreshRun(FileSystem& fs, const std::string& dir,
                                         const std::string& mirror);

// Starts the run `fresh`, which now also disowns what `dir` holds, and moves those checkpoints,
// records and journal.jsonl into set-aside/N/. Call it before the journal is opened. Gives that
// folder, or "" if there was nothing. The next mirror pass does the same in the mirror.
absl::StatusOr<std::string> SetAside(FileSystem& fs, const std::string& dir, pb::History& fresh);

}  // namespace relight
