// Which checkpoints stay.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/store/survey.h"
#include "proto/options.pb.h"

namespace relight {

struct Retention {
  const pb::Options& options;
  const pb::History& history;
  pb::StateId saved;  // Just committed. It and all newer ones stay.
  // For a folder whose newest files may never arrive: older copies stay to fall back on.
  bool with_spares = false;
};

// For each copy, newest first, whether it is of a state that the options ask for. No I/O.
std::vector<bool> Wanted(const std::vector<Copy>& copies, const Retention& retention);

// Removes the other checkpoints of `root`, which `copies` lists, and the frozen sets that only they
// used.
absl::Status ApplyRetention(FileSystem& fs, const std::string& root,
                            const std::vector<Copy>& copies, const Retention& retention);

}  // namespace relight
