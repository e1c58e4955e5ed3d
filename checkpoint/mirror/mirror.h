// Copies a run directory's checkpoints to a slow, unreliable folder or address.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/fs/file_system.h"
#include "proto/manifest/manifest.pb.h"
#include "proto/options.pb.h"
#include "proto/state.pb.h"

namespace relight {

struct MirrorResult {
  // Why the pass did not finish. The other fields hold as far as it got. An error of kind
  // kMismatched (the mirror holds another run) will not go away; any other may.
  absl::Status status;
  std::optional<pb::StateId> newest_mirrored;  // Nothing if there is none or it cannot be seen.
  // How far the mirror is behind. With nothing mirrored, all of the newest local step.
  int64_t lag_steps = 0;
  bool has_newest = false;  // Whatever else failed, it holds the newest state that there is.
  int copied = 0;
  uint64_t sent_bytes = 0;  // Also of a copy that failed, as far as it got.
  std::vector<std::string> warnings;
};

struct MirrorHints {
  // Also looks inside the old checkpoints that stay for good, which takes longer with each.
  bool thorough = true;
  // The newest that the command has saved. A full disk may have sent it straight to the mirror.
  std::optional<pb::StateId> saved;
  std::optional<pb::RunRecord> record = std::nullopt;  // This command's, which that disk may lack.
  // The pass had to wait for its turn. It sends only the newest, and those that stay for good.
  bool paced = false;
  bool last = false;  // The command saves nothing more.
};

// Brings `options.mirror` up to date with `options.dir`: lineages first, then checkpoints from the
// newest down, each confirmed before it counts. Then applies retention there, with spare older
// copies in a folder. One pass at a time; it may run beside a save, and be killed at any moment.
MirrorResult MirrorPass(FileSystem& fs, const pb::Options& options, const pb::History& history,
                        const MirrorHints& hints = {});

}  // namespace relight
