// The checkpoints that a script had before --fresh. They stay where they are, and no longer count.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "recovery/scripts/find.h"

namespace relight {

// Durably records the present matches of `glob` in `run_dir`.
absl::Status DisownScriptCheckpoints(std::string_view glob, const std::string& run_dir);

// Empty if the run never started fresh.
absl::StatusOr<std::vector<ScriptCheckpoint>> ReadDisowned(const std::string& run_dir);

}  // namespace relight
