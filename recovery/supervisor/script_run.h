// What outlives the attempts of a script with checkpoints of its own.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/options.pb.h"
#include "recovery/scripts/resume.h"

namespace relight {

class ScriptRun {
 public:
  static absl::StatusOr<ScriptRun> Create(const pb::Options& options);

  // Passes over the checkpoints from before the run's latest --fresh.
  absl::Status LoadDisowned(const std::string& run_dir);

  // The command line for the next attempt. With `older`, it resumes from the checkpoint before the
  // last attempt's, if there is one.
  ScriptResumer::Launch BeginAttempt(const std::vector<std::string>& command, int attempt,
                                     bool older);
  // Returns whether the attempt left a checkpoint that no earlier one had reached.
  bool EndAttempt();

  // The rest is about the attempt that has just ended, after `lifetime`.

  // Whether it was short and wrote only names that were there before. So does a script that starts
  // over each time, or saves as it fails.
  bool OnlyRewrote(absl::Duration lifetime) const;
  // Whether it may have choked on its checkpoint.
  bool CheckpointIsSuspect(absl::Duration lifetime) const;
  bool HasOlder() const;
  const std::string& checkpoint() const { return checkpoint_; }

  // Its checkpoint has been replaced with an earlier copy.
  void NoteReplaced();
  // Puts the later one back, unless the script has saved over the earlier since.
  absl::Status UndoReplacement();

 private:
  explicit ScriptRun(ScriptResumer resumer) : resumer_(std::move(resumer)) {}

  ScriptResumer resumer_;
  std::string checkpoint_;
  bool fell_back_ = false;
  bool wrote_new_name_ = false;
  std::vector<ScriptCheckpoint> before_;
  std::set<std::string> seen_;
  std::set<std::string> reached_;  // The newest at the end of each attempt.
  std::optional<ScriptCheckpoint> replacement_;
};

}  // namespace relight
