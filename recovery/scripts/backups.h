// Copies in the run directory, which a script that starts over or fails in mid-save cannot touch.
#pragma once

#include <string>

#include "checkpoint/fs/file_system.h"
#include "proto/options.pb.h"

namespace relight {

// Copies the checkpoint at `path` into RUN_DIR/before-restart, unless it is there. A script that
// never resumes has done its damage by the second copy, so each command's first is kept apart. The
// last two of either kind stay. It takes no room that the script's next save would need: without
// that, a copy in the mirror must serve.
absl::Status BackUpScriptCheckpoint(FileSystem& fs, const pb::Options& options,
                                    const std::string& path, bool first_of_command);

// Puts an earlier version of `path` into RUN_DIR/earlier, and gives its path. Empty if neither
// those copies nor the mirror have one.
absl::StatusOr<std::string> FetchEarlierVersion(FileSystem& fs, const pb::Options& options,
                                                const std::string& path);

}  // namespace relight
