// Builds the command line that makes a script resume from a checkpoint of its own.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "recovery/scripts/find.h"

namespace relight {

// Chooses the checkpoint for each attempt. Deletes nothing. Not thread-safe.
class ScriptResumer {
 public:
  struct Launch {
    std::vector<std::string> command;
    std::string checkpoint;  // The one to resume from; empty if there is none, or no glob.
  };

  // Either may be empty. kMisuse for an open quote, or `{latest}` without a glob.
  static absl::StatusOr<ScriptResumer> Create(std::string_view glob, std::string_view resume_args);

  // `command` for `attempt`, counted from 1. The resume arguments are added whenever a checkpoint
  // exists or, without a glob, from the second attempt on. Rather than start over when only
  // passed-over checkpoints are left, it takes the newest of them again.
  Launch Prepare(std::vector<std::string> command, int attempt);

  // Call when the last launch failed at once. Passes over its checkpoint, until that changes on
  // disk, and returns the path of the one before. Returns nothing, and passes over nothing, if
  // there is no older one or no `{latest}` to name it with.
  std::optional<std::string> FallBack();

  // From now on these count only once they are written again.
  void Disown(std::vector<ScriptCheckpoint> checkpoints) { disowned_ = std::move(checkpoints); }
  // These were written in this order, newest first, whatever their times say. Others are newer.
  void KnowOrder(std::vector<ScriptCheckpoint> written) { written_ = std::move(written); }
  // Those that count, newest first.
  std::vector<ScriptCheckpoint> Find() const;
  // Lets FallBack end at this copy outside the glob.
  void AddEarlier(const std::string& path) { earlier_ = DescribeScriptCheckpoint(path); }

  bool has_arguments() const { return !arguments_.empty(); }
  bool names_latest() const { return names_latest_; }

 private:
  ScriptResumer() = default;

  // The newest of `found` that was not passed over, or null.
  const ScriptCheckpoint* Choose(const std::vector<ScriptCheckpoint>& found) const;

  std::string glob_;
  std::vector<std::string> arguments_;
  bool names_latest_ = false;
  std::optional<ScriptCheckpoint> launched_with_;
  std::vector<ScriptCheckpoint> passed_over_;
  std::vector<ScriptCheckpoint> disowned_;
  std::vector<ScriptCheckpoint> written_;
  std::optional<ScriptCheckpoint> earlier_;
};

}  // namespace relight
