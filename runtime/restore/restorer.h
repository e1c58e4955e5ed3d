// Reads the states that a StateSearch picks, and puts the first that verifies into the trainer's
// memory.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "runtime/ranks/group.h"
#include "runtime/restore/all_parts.h"
#include "runtime/restore/saved_state.h"
#include "runtime/restore/state_search.h"
#include "runtime/state/tracked_state.h"
#include "runtime/tiers/frozen_set.h"

namespace relight {

// Only reads the slots, and holds only the chosen state open. No error of its own concerns only one
// copy. For the training thread.
class Restorer {
 public:
  // With `can_restart`, Peek leaves a large state for Restore to verify, so that it is read only
  // once. If it then proves damaged, the process leaves, and the next one verifies first.
  Restorer(const pb::Options& options, const pb::ToWorker::Plan& plan, const Slots& slots,
           Store& store, const Group& group, bool can_restart);

  // Settles on a state without touching the trainer, and gives all its entries, frozen ones too.
  // Empty if the run starts from its beginning.
  absl::StatusOr<const pb::State*> Peek();
  absl::Status ReadEntry(std::string_view name, absl::Span<char> into);
  // After Peek has chosen a rescued snapshot: loads one entry now, and frees the memory that it
  // had. Whatever that leaves undone, Restore does or reports. The trainer's streams must be idle.
  void MoveEntry(std::string_view name, const Region& to, Gpu* gpu);

  // Leaves the frozen entries alone if they are the saved ones already, and otherwise has `frozen`
  // forget their bytes. The trainer's streams must be idle.
  absl::Status Restore(TrackedState& tracked, FrozenSet& frozen, const std::string& fingerprint,
                       Gpu* gpu);
  // Puts the same state back once more.
  absl::Status RestoreAgain(TrackedState& tracked, FrozenSet& frozen,
                            const std::string& fingerprint, Gpu* gpu);

  const StateSearch& search() const { return search_; }
  // What was restored. For the run's beginning there is no source, and the state is empty.
  const std::optional<RestoreCandidate>& source() const { return search_.chosen(); }
  const pb::State& state() const {
    return saved_ != nullptr ? saved_->state() : pb::State::default_instance();
  }
  bool is_rescued() const {
    return source() && source()->slot != nullptr && source()->slot->rescued();
  }
  // Whether --allow-partial has left some of a checkpoint out.
  bool loaded_partly() const { return loaded_partly_; }
  // Whether a state that proved damaged was partly copied into the trainer's memory.
  bool touched_trainer() const { return touched_trainer_; }

 private:
  using Action = absl::FunctionRef<absl::Status()>;

  // Does `action` with the chosen state open. A lone rank goes on to the next if that fails.
  absl::Status WithChosen(Action action);
  absl::Status AgreeWithOtherRanks();
  // Opens `candidate` unless it is open, and tries again where a read fails. Closes it on an error.
  absl::Status OpenAnd(const RestoreCandidate& candidate, Action action);
  absl::Status Open(const RestoreCandidate& candidate);
  void Close();
  absl::Status OpenFrozen();
  // The state, and then those of its frozen sets that are open.
  std::vector<SavedState*> Opened() const;
  bool is_resized() const { return std::max(state().ranks(), 1) != group_.size(); }
  absl::Status Verify();
  absl::Status Load(TrackedState& tracked, FrozenSet& frozen, const std::string& fingerprint,
                    Gpu* gpu);
  bool DefersVerify() const;
  // For an error of a state that the trainer is arranged for, and that is not known to be whole.
  absl::Status LeaveIfUnusable(const absl::Status& status) const;
  absl::Status NoOtherWillDo(const absl::Status& status) const;

  const pb::Options& options_;
  Store& store_;
  const Group& group_;
  const bool may_defer_;
  StateSearch search_;
  std::optional<absl::Status> agreement_;

  std::unique_ptr<SavedState> saved_;
  std::vector<std::unique_ptr<SavedState>> frozen_;
  std::optional<AllParts> parts_;  // Of a checkpoint.
  bool verified_ = false;
  std::optional<pb::State> peeked_;
  absl::flat_hash_map<std::string_view, int> peeked_index_;  // For MoveEntry.

  bool loaded_partly_ = false;
  bool touched_trainer_ = false;
  bool said_left_out_ = false;
};

}  // namespace relight
