#pragma once

#include "runtime/ranks/consensus.h"
#include "runtime/tiers/tiers.h"

namespace relight {

// For one rank of several, which act only on a vote. Any rank may have to skip a turn, so each
// keeps the newest state that all are known to have until a vote shows that all have a later one.
class MultiRankTiers final : public Tiers {
 public:
  using Tiers::Tiers;

  absl::StatusOr<std::optional<int>> AtBoundary(pb::State& heading,
                                                const BoundaryRequest& request) override;
  absl::StatusOr<int> AtEnd(pb::State& heading, bool may_commit) override;

 private:
  SlotPool::DeviceNeeds device_needs() const override { return {2, false}; }
  Slot* NewestWhole() const override { return common_.get(); }

  absl::StatusOr<RankVote> Vote(int64_t step, bool finishing);
  absl::Status CarryOut(pb::State& heading, const RankVote& all, bool may_overlap);

  Consensus consensus_{group_, options_, start_.id.step()};
  SlotLease common_ = table_.Lease(start_.slot);  // What all are known to have.
  SlotLease latest_;                              // The one after it, until a vote has judged it.
};

}  // namespace relight
