// What outlives the attempts of a script with checkpoints of its own.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/options.pb.h"
#include "recovery/scripts/resume.h"

namespace relight {

class ScriptRun {
 public:
  static absl::StatusOr<ScriptRun> Create(const pb::Options& options);

  // The command line for the next attempt. With `older`, it resumes from the checkpoint before the
  // last attempt's, if there is one.
  ScriptResumer::Launch BeginAttempt(const std::vector<std::string>& command, int attempt,
                                     bool older);
  // Returns whether the attempt left a checkpoint that no earlier one had reached.
  bool EndAttempt();

  // Whether an attempt that failed after `lifetime` may have choked on its checkpoint, with an
  // older one left to try.
  bool CheckpointIsSuspect(absl::Duration lifetime) const;

 private:
  ScriptRun(ScriptResumer resumer, const pb::Options& options);

  ScriptResumer resumer_;
  std::string glob_;
  bool starting_over_;  // With --fresh, until the script has saved something.
  bool fell_back_ = false;
  std::vector<ScriptCheckpoint> before_;
  std::set<std::string> reached_;  // The newest at the end of each attempt.
};

}  // namespace relight
