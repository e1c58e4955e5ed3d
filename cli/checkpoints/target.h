// What a path on the command line stands for.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/store/store.h"

namespace relight {

inline constexpr char kPathHelp[] = "A run directory, a mirror, a checkpoint or one of its files";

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

// Says what is wrong, and gives the exit code: 65 unless the error has one.
int Complain(const absl::Status& status);

// `exit_code`, or 74 if that is 0 and standard output could not be written.
int Flushed(int exit_code);

}  // namespace relight
