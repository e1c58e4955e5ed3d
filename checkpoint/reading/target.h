// Which checkpoints a path or an address stands for.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/store/store.h"

namespace relight {

struct Target {
  std::string run_dir;  // Where frozen entries would be.
  bool is_run = false;
  std::vector<Candidate> candidates;  // Newest first. At least one.
};

// Exit code 64 if the path does not exist, and 65 if it holds no checkpoint.
absl::StatusOr<Target> FindTarget(const std::string& given);

// The frozen sets of one rank's state. None for a frozen set itself.
absl::StatusOr<std::vector<Reader>> OpenFrozenOf(const Target& target, const Candidate& candidate,
                                                 const pb::State& state);

}  // namespace relight
