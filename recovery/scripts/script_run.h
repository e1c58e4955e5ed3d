// What outlives the attempts of a script with checkpoints of its own.
#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/options.pb.h"
#include "recovery/scripts/resume.h"

namespace relight {

// Any call may read or write files. Not thread-safe.
class ScriptRun {
 public:
  static absl::StatusOr<ScriptRun> Create(const pb::Options& options);

  // Reads the run directory's records. kMismatched if it cannot be known which checkpoint is the
  // newest. With `starts_over`, those that exist no longer count.
  absl::Status Open(const pb::Options& options, bool starts_over);
  // Makes that last beyond this command.
  absl::Status RecordStartingOver() const;
  // Whether the script has written a checkpoint in this command, as of the last Look.
  bool has_written() const { return has_written_; }
  // Records the order in which checkpoints have appeared.
  void Look();

  // Empty unless it can be seen that the next attempt would start over, with something to lose.
  std::string WhyItWillNotResume(const std::vector<std::string>& command) const;
  // Empty if there is none.
  std::string Newest() const;
  // The same, or before anything is written the newest that starting over has given up.
  std::string MostAtRisk() const;

  // The command line for the next attempt. With `older`, it resumes from the checkpoint before the
  // last attempt's, if there is one.
  ScriptResumer::Launch BeginAttempt(const std::vector<std::string>& command, int attempt,
                                     bool older);
  // The line that announces `launch`.
  std::string Announce(const ScriptResumer::Launch& launch) const;
  // Returns whether the attempt left a checkpoint that no earlier one had reached.
  bool EndAttempt();

  // The rest is about the attempt that has just ended, after `lifetime`.

  // Whether it was short and wrote only names that were there before, or that hold the time. So
  // does a script that starts over each time, or saves as it fails.
  bool OnlyRewrote(absl::Duration lifetime) const;
  // Whether it saved just once, shortly before its end, under whatever names.
  bool SavedOnlyAtItsEnd() const;
  // Whether it may have failed to load its checkpoint.
  bool CheckpointIsSuspect(absl::Duration lifetime) const;
  bool HasOlder() const;

  // Adds the checkpoint's earlier version at `path`, and says whether it can be resumed from.
  bool AddEarlier(const std::string& path);

 private:
  explicit ScriptRun(ScriptResumer resumer) : resumer_(std::move(resumer)) {}

  ScriptResumer resumer_;
  std::string glob_;
  std::string record_dir_;  // Empty if nothing is to be written.
  absl::Time started_;
  std::string checkpoint_;
  bool has_written_ = false;
  std::vector<ScriptCheckpoint> at_start_;
  std::vector<ScriptCheckpoint> given_up_;
  bool fell_back_ = false;
  std::vector<std::string> new_names_;
  absl::Time first_save_ = absl::InfiniteFuture();  // When the attempt's first was seen.
  std::vector<ScriptCheckpoint> before_;
  std::set<std::string> seen_;
  std::set<std::string> reached_;  // The newest at the end of each attempt.
  std::vector<ScriptCheckpoint> recorded_;
};

}  // namespace relight
