// Copies a script's own checkpoints to a slow, unreliable folder.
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
  std::string run_dir;
  // A match has stopped changing once it is this old. Zero for the pass after the command ended.
  absl::Duration settle = absl::Seconds(10);
  int keep = 3;  // Of each series.
  std::vector<ScriptCheckpoint> disowned = {};
};

struct ScriptMirrorReport {
  std::vector<std::string> copied;  // Local paths, oldest first.
  int matches = 0;                  // Local checkpoints. Zero: there is nothing to mirror.
  int waiting = 0;                  // Those left for a later pass because they are still changing.
  std::vector<std::string> notes;   // For Say(): which copies were passed over, and why.
};

// Copies the newest matches of each series, so best.pt too, and then drops older copies. At least
// two stay, since the newest may be torn.
absl::StatusOr<ScriptMirrorReport> MirrorScriptCheckpoints(const ScriptMirrorOptions& options);

// The line to say when the last pass of a run found no matches, or there is no glob.
std::string NothingToMirror(const ScriptMirrorOptions& options);

}  // namespace relight
