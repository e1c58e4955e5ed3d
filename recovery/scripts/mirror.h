// Copies a script's own checkpoints to a slow, unreliable folder, and back on a new machine.
//
// Each pass blocks on that folder and keeps nothing in memory, so it can run in a helper process
// and be killed at any point. Run one pass at a time.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "recovery/scripts/find.h"

namespace relight {

struct ScriptMirrorOptions {
  std::string glob;
  std::string mirror_dir;
  // A match has stopped changing once it is this old. Zero for the pass after the command ended.
  absl::Duration settle = absl::Seconds(10);
  int keep = 3;  // Copies to keep in the mirror. Never fewer than two: the newest may be torn.
  std::vector<ScriptCheckpoint> disowned = {};
};

struct ScriptMirrorReport {
  std::vector<std::string> copied;  // Local paths, oldest first.
  int matches = 0;                  // Local checkpoints. Zero: there is nothing to mirror.
  int waiting = 0;                  // Those left for a later pass because they are still changing.
  std::vector<std::string> notes;   // For Say(): which copies were passed over, and why.
};

// Copies the newest matches that the mirror lacks, then drops copies beyond `keep`.
absl::StatusOr<ScriptMirrorReport> MirrorScriptCheckpoints(const ScriptMirrorOptions& options);

// Brings back the copies whose recorded sizes and checksums match, with their times. Never replaces
// a local file that is as new, and writes only paths that the glob matches. An error with exit code
// 65 if there are copies, none is whole and there is no local checkpoint either.
absl::StatusOr<ScriptMirrorReport> BringBackScriptCheckpoints(const ScriptMirrorOptions& options);

// For a checkpoint that the script cannot read: replaces it with the newest whole copy of the same
// path from before it. Nothing is `copied` if there is none.
absl::StatusOr<ScriptMirrorReport> BringBackEarlierCopy(const ScriptMirrorOptions& options,
                                                        const std::string& path);

// The line to say when the last pass of a run found no matches, or there is no glob.
std::string NothingToMirror(const ScriptMirrorOptions& options);

}  // namespace relight
