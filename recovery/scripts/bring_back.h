// Brings a script's checkpoints back from the mirror, as a command starts.
#pragma once

#include "checkpoint/mirror/script_copies.h"
#include "proto/state.pb.h"
#include "recovery/scripts/send.h"

namespace relight {

// Restores the copies that another machine made, with their times, and only at paths that the glob
// matches. A local file gives way only to a copy that continues it, and is then set aside. The
// copies of a run that `history` replaces do not count.
//
// kMismatched, with nothing changed, if a file has changed both here and in the mirror. With
// --allow-changes the mirror's copies are set aside instead. Also if there are copies, none is
// whole and there is no local checkpoint either. kEnvironment if the mirror cannot be reached and
// the run directory holds none of Relight's checkpoints.
absl::StatusOr<ScriptMirrorReport> BringBackScriptCheckpoints(FileSystem& fs,
                                                              const pb::Options& options,
                                                              const pb::History& history = {});

// Puts the copy's original at `path`, with its modes and times, in the place of whatever is there.
// DataLoss, with nothing changed, if the copy is not whole.
absl::Status RestoreScriptCopy(FileSystem& fs, const ScriptCopy& copy, const std::string& path);

}  // namespace relight
