// Holds commits back until a command has really trained, so that one which fails at once, or trains
// no step, changes nothing.
#pragma once

#include <optional>
#include <utility>

#include "runtime/restore/restorer.h"
#include "runtime/run/program.h"

namespace relight {

// The same on all ranks, which make it together. For the training thread.
class CommitHold {
 public:
  CommitHold() = default;  // Holds nothing back.
  // After the restore.
  CommitHold(const Restorer& restorer, pb::ToWorker::Plan plan, const Program& program,
             const pb::Options& options, const Group& group);

  bool holds() const { return through_step_.has_value(); }
  // Whether the state of `heading` ends the hold.
  bool EndsAt(const pb::State& heading, bool is_best) const;
  // To be made then.
  const std::optional<pb::Fork>& fork() const { return fork_; }
  // Whether the restore went back before a state that the supervisor suspects.
  bool rolled_back() const { return rolled_back_; }
  // Not OK if the run ended with exit 0 under another program or other arguments. It is given once.
  absl::Status TakeRefusal() { return std::exchange(refusal_, absl::OkStatus()); }

 private:
  std::optional<int64_t> through_step_;
  std::optional<pb::Fork> fork_;
  bool by_choice_ = false;  // The user asked for what is held back.
  bool rolled_back_ = false;
  absl::Status refusal_;
};

}  // namespace relight
