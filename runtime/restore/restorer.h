// Finds the newest state that verifies, and puts it into the trainer's memory.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "runtime/ranks/group.h"
#include "runtime/restore/candidates.h"
#include "runtime/restore/saved_state.h"
#include "runtime/state/tracked_state.h"
#include "runtime/tiers/frozen_set.h"

namespace relight {

// Only reads the slots. No error concerns only one copy.
class Restorer {
 public:
  Restorer(const pb::Options& options, const pb::ToWorker::Plan& plan, const Slots& slots,
           Store& store, const Group& group)
      : options_(options), store_(store), group_(group), candidates_(plan, slots, store) {}

  // Settles on a state without touching the trainer, and gives all its entries, frozen ones too.
  // Empty if the run starts from its beginning.
  absl::StatusOr<const pb::State*> Peek();
  absl::Status ReadEntry(std::string_view name, absl::Span<char> into);

  // Leaves the frozen entries alone if they are the saved ones already, and otherwise has `frozen`
  // forget their bytes. The trainer's streams must be idle.
  absl::Status Restore(TrackedState& tracked, FrozenSet& frozen, const std::string& fingerprint,
                       Gpu* gpu);
  // Puts the same state back once more.
  absl::Status RestoreAgain(TrackedState& tracked, FrozenSet& frozen,
                            const std::string& fingerprint, Gpu* gpu);

  // What was restored; null for the beginning.
  const RestoreCandidate* source() const { return saved_ != nullptr ? &candidate_ : nullptr; }
  const pb::State& state() const { return saved_->state(); }
  // Whether --allow-partial has left some of a checkpoint out.
  bool loaded_partly() const { return loaded_partly_; }
  const std::optional<pb::StateId>& left_early() const { return candidates_.left_early(); }
  // Whether a state that proved damaged was partly copied into the trainer's memory.
  bool touched_trainer() const { return touched_trainer_; }

  const std::vector<std::string>& passed_over() const { return passed_over_; }
  const std::vector<Slot*>& damaged_slots() const { return damaged_slots_; }
  // The highest step of a checkpoint that was passed over; -1 if none was.
  int64_t highest_checkpoint_passed_over() const { return highest_checkpoint_passed_over_; }

 private:
  // Goes on from the present candidate until `attempt` accepts one, or none is left.
  absl::Status TryEach(absl::FunctionRef<absl::Status()> attempt);
  // Opens the present candidate if need be, and tries again where a read fails.
  absl::Status OpenAnd(absl::FunctionRef<absl::Status()> attempt);
  void PassOver(const absl::Status& why);
  // A checkpoint that could not be read may be whole. Only another copy of it will do, not `next`.
  absl::Status CheckNoneIsUnread(const RestoreCandidate* next) const;
  void Close();
  // With several ranks: opens and verifies the first state that all of them can, if there is one.
  absl::Status Agree();
  absl::Status OpenNextProposal(std::vector<RestoreCandidate>& left);
  absl::Status VerifyOwnCopy(const pb::StateId& id, uint64_t job_id,
                             std::vector<RestoreCandidate>& left);
  absl::Status Open();
  absl::Status OpenFrozen();
  absl::Status Verify();
  absl::Status Load(TrackedState& tracked, FrozenSet& frozen, const std::string& fingerprint,
                    Gpu* gpu);

  const pb::Options& options_;
  Store& store_;
  const Group& group_;
  Candidates candidates_;

  RestoreCandidate candidate_;
  std::unique_ptr<SavedState> saved_;
  std::unique_ptr<SavedState> frozen_;
  bool verified_ = false;
  std::optional<absl::Status> agreement_;
  std::optional<pb::State> peeked_;

  bool loaded_partly_ = false;
  bool touched_trainer_ = false;
  bool said_left_out_ = false;
  std::vector<std::string> passed_over_;
  std::optional<pb::StateId> unread_;
  std::vector<Slot*> damaged_slots_;
  int64_t highest_checkpoint_passed_over_ = -1;
};

}  // namespace relight
