// Copies a run directory's checkpoints to a slow, unreliable folder.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/fs/file_system.h"
#include "proto/options.pb.h"
#include "proto/state.pb.h"

namespace relight {

struct MirrorResult {
  // Why the pass did not finish. The other fields hold as far as it got. An error with exit code
  // 65 (the mirror holds another run) will not go away; any other may.
  absl::Status status;
  std::optional<pb::StateId> newest_local;
  std::optional<pb::StateId> newest_mirrored;  // Nothing if there is none or it cannot be seen.
  // How far the mirror is behind. With nothing mirrored, all of the newest local step.
  int64_t lag_steps = 0;
  double lag_seconds = 0;
  int copied = 0;
  uint64_t copied_bytes = 0;
  std::vector<std::string> warnings;
};

// Brings `options.mirror` up to date with `options.dir`: lineages first, then checkpoints from the
// newest down, each read back before it counts. Then applies retention there, with spare older
// copies. One pass at a time; it may run beside a save, and be killed at any moment.
MirrorResult MirrorPass(FileSystem& fs, const pb::Options& options, const pb::History& history);

}  // namespace relight
