// Finds out whether a trainer tracks all of its state, by interrupting it.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace relight {

struct CheckOptions {
  std::vector<std::string> command;
  int64_t steps = 30;
  std::set<std::string> ignore;  // Names of entries that may differ.
  absl::Duration start_timeout = absl::Minutes(2);
  bool keep = false;  // Leave the scratch run directories in place.
};

struct CheckResult {
  // The numbers are the exit codes.
  enum Result { kPassed = 0, kStateLost = 1, kNotDeterministic = 2 };

  Result result;
  std::string text;
};

// For the `relight` command, which it starts again as `relight run`. Says what it is doing as it
// goes. An error means that there is no verdict. `passed_on` is the shell's exit code for a stop
// signal or a command that cannot run, and otherwise 0.
absl::StatusOr<CheckResult> CheckTrainer(const CheckOptions& options, int& passed_on);

}  // namespace relight
