// The states that a restore may try, in the order to try them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/store/store.h"
#include "runtime/slots/slot.h"

namespace relight {

struct RestoreCandidate {
  pb::StateId id;
  pb::Tier tier = pb::NO_TIER;
  Slot* slot = nullptr;  // Or else:
  Candidate checkpoint;

  std::string Name() const { return slot != nullptr ? slot->Name() : checkpoint.path; }
};

class Candidates {
 public:
  Candidates(const pb::ToWorker::Plan& plan, const Slots& slots, Store& store)
      : plan_(plan), slots_(slots), store_(store) {}

  // Nothing once all have been given. No error concerns only one copy.
  absl::StatusOr<std::optional<RestoreCandidate>> Next();

  // In place of Next.
  absl::StatusOr<std::vector<RestoreCandidate>> All();

  // Once Next has given nothing: OK if the run may start from its beginning.
  absl::Status MayStartOver(const std::string& dir,
                            const std::vector<std::string>& passed_over) const;

  // The newest state that was passed over as not whole, once the disk has been looked at.
  const std::optional<pb::StateId>& left_early() const { return left_early_; }

 private:
  absl::Status List();
  void PutOlderFirst();

  const pb::ToWorker::Plan& plan_;
  const Slots& slots_;
  Store& store_;

  const Slot* given_early_ = nullptr;
  std::optional<Listing> listing_;
  std::optional<pb::StateId> left_early_;
  std::vector<RestoreCandidate> ordered_;
  size_t next_ = 0;
};

}  // namespace relight
