// Carries out --fresh in the mirror. There a move may be a slow copy, so training does not wait for
// it. It is due for as long as the mirror has a record or a checkpoint of a run that `history`
// replaces.
#pragma once

#include <string>

#include "checkpoint/fs/file_system.h"
#include "proto/state.pb.h"

namespace relight {

// Whether the mirror's copies of a script's checkpoints, if it has any, are those of such a run.
absl::StatusOr<bool> ScriptCopiesAreReplaced(FileSystem& fs, const std::string& mirror,
                                             const pb::History& history);

// Moves those runs into set-aside/N, and their scripts' copies into set-aside/scripts-N. The mirror
// must have `history` on record. It may be killed at any moment, and the next call goes on. Gives
// the folder that it has moved state into, or "".
absl::StatusOr<std::string> SetReplacedRunsAside(FileSystem& fs, const std::string& mirror,
                                                 const pb::History& history);

}  // namespace relight
