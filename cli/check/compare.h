// Compares the states that two runs ended with, byte for byte.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace relight {

struct Difference {
  std::string name;
  std::string how;  // "2 of 64 elements differ; element 3 is 0.25, not 0.5"
};

struct Comparison {
  int entries = 0;                      // How many were compared.
  std::vector<Difference> differences;  // In the order of tracking, frozen entries first.
  std::set<std::string> ignored;        // Those of the names to ignore that exist.
};

// Of the newest checkpoints of two run directories. Holds one entry in memory at a time.
absl::StatusOr<Comparison> CompareRuns(const std::string& expected_dir,
                                       const std::string& actual_dir,
                                       const std::set<std::string>& ignore);

}  // namespace relight
