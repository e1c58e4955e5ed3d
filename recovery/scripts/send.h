// Chooses which of a script's own checkpoints the mirror gets and keeps.
#pragma once

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "checkpoint/fs/file_system.h"
#include "proto/options.pb.h"

namespace relight {

struct ScriptMirrorReport {
  std::vector<std::string> copied;  // Local paths, oldest first.
  int matches = 0;                  // Local checkpoints. Zero: there is nothing to mirror.
  int waiting = 0;                  // Those left for a later pass because they are still changing.
  uint64_t sent_bytes = 0;
  absl::Status pruned;  // Why older copies are still there. The new ones count all the same.
  std::vector<std::string> notes;  // For Say(): which copies were passed over, and why.
};

// Copies the newest matches of each series, so best.pt too, and then drops older copies. At least
// two stay, since the newest may be torn. A match has stopped changing once it is `settle` old.
// A pass that is `paced` copies only the newest of each series.
// One pass at a time; it blocks on the mirror, and may be killed at any moment.
absl::StatusOr<ScriptMirrorReport> MirrorScriptCheckpoints(FileSystem& fs,
                                                           const pb::Options& options,
                                                           absl::Duration settle,
                                                           bool paced = false);

// The line to say when the last pass of a run found no matches, or there is no glob.
std::string NothingToMirror(const pb::Options& options);

}  // namespace relight
