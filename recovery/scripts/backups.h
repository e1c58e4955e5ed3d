// Copies in the run directory, which a script that starts over or fails in mid-save cannot touch.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace relight {

// Copies the checkpoint at `path` into RUN_DIR/before-restart, unless it is there. A script that
// never resumes has done its damage by the second copy, so each command's first is kept apart. The
// last two of either kind stay. It takes no room that the script's next save would need: without
// that, a copy in `mirror_dir`, which may be empty, must serve.
absl::Status BackUpScriptCheckpoint(const std::string& path, const std::string& run_dir,
                                    const std::string& mirror_dir, bool first_of_command);

// Puts an earlier version of `path` into RUN_DIR/earlier, and gives its path. Empty if neither
// those copies nor the mirror have one.
absl::StatusOr<std::string> FetchEarlierVersion(const std::string& path, const std::string& run_dir,
                                                const std::string& mirror_dir);

}  // namespace relight
