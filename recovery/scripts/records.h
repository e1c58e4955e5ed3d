// What a run directory remembers of a script's checkpoints, so that no clock has to tell.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "recovery/scripts/find.h"

namespace relight {

// Those that the script had at the latest --fresh. They stay where they are, and no longer count.
inline constexpr std::string_view kDisownedRecord = "before-fresh.pb";
// Those that it was last seen with, in the order of their writing, newest first.
inline constexpr std::string_view kWrittenRecord = "script-written.pb";
// The versions that this directory has sent to the mirror or found there.
inline constexpr std::string_view kMirroredRecord = "script-mirrored.pb";

absl::Status WriteScriptRecord(const std::string& run_dir, std::string_view record,
                               const std::vector<ScriptCheckpoint>& checkpoints);

// Empty if there is no such record.
absl::StatusOr<std::vector<ScriptCheckpoint>> ReadScriptRecord(const std::string& run_dir,
                                                               std::string_view record);

// For a --fresh on another machine: those that the script was last seen with no longer count.
absl::Status DisownWrittenScriptCheckpoints(const std::string& run_dir);

}  // namespace relight
