// The choice of the state to restore: the order in which saved states are tried, and what a failure
// means. It does no I/O of its own.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/store/store.h"
#include "proto/control.pb.h"

namespace relight {

class Slot;

struct RestoreCandidate {
  pb::StateId id;
  pb::Tier tier = pb::NO_TIER;
  std::string name;
  Candidate checkpoint = {};  // Or else, for a snapshot:
  Slot* slot = nullptr;
  int64_t taken_ns = 0;

  bool is_snapshot() const { return tier == pb::DEVICE || tier == pb::HOST; }
};

// Never goes past a checkpoint that could not be read, since that may be whole, and never leaves a
// run that has checkpoints to start from its beginning unasked. For one thread.
class StateSearch {
 public:
  // `snapshots` are those that count, newest first. `plan` must outlive this.
  StateSearch(std::string dir, const pb::ToWorker::Plan& plan,
              const std::vector<RestoreCandidate>& snapshots,
              std::function<absl::StatusOr<Listing>()> list);

  // Goes on from the chosen candidate until `attempt` accepts one. An error that concerns one copy
  // passes it over, and any other ends the search. On OK with none chosen, the run starts anew.
  absl::Status Find(absl::FunctionRef<absl::Status(const RestoreCandidate&)> attempt);

  // For AgreeOnState. Lists the checkpoints now and never again, so that all ranks see the same.
  absl::Status ListOnce();
  // Chooses the first copy of `id` for which `attempt` gives true, if there is one.
  absl::Status FindCopy(const pb::StateId& id,
                        absl::FunctionRef<absl::StatusOr<bool>(const RestoreCandidate&)> attempt);
  // Both leave none chosen.
  void PassOver(const absl::Status& why);
  void Withdraw() { chosen_.reset(); }

  const std::optional<RestoreCandidate>& chosen() const { return chosen_; }
  // A line for each, with the reason.
  const std::vector<std::string>& passed_over() const { return passed_over_; }
  const std::vector<Slot*>& damaged_slots() const { return damaged_slots_; }
  // -1 if no checkpoint was passed over.
  int64_t highest_step_passed_over() const { return highest_step_passed_over_; }
  // The newest checkpoint that is no whole step, once the disk has been looked at.
  const std::optional<pb::StateId>& left_early() const { return left_early_; }

 private:
  void Add(const RestoreCandidate& candidate);
  absl::Status List();
  void TakeCheckpoints(Listing listing);
  bool ListAgainIfPruned(const absl::Status& why);
  absl::Status CheckNoneIsUnread(const RestoreCandidate* next) const;
  absl::Status MayStartAnew() const;

  const std::string dir_;
  const pb::ToWorker::Plan& plan_;
  std::function<absl::StatusOr<Listing>()> list_;  // Null after ListOnce.
  std::optional<Listing> listing_;
  std::vector<RestoreCandidate> untried_;  // In the order to try them.
  std::optional<RestoreCandidate> chosen_;

  std::vector<std::string> passed_over_;
  std::vector<Slot*> damaged_slots_;
  int64_t highest_step_passed_over_ = -1;
  std::optional<pb::StateId> unread_;
  std::optional<pb::StateId> left_early_;
};

}  // namespace relight
