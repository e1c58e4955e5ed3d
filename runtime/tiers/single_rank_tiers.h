#pragma once

#include "runtime/tiers/tiers.h"

namespace relight {

// For a worker that trains alone: it acts at any boundary, and what it saves is a whole state.
class SingleRankTiers final : public Tiers {
 public:
  using Tiers::Tiers;

  absl::StatusOr<std::optional<int>> AtBoundary(pb::State& heading,
                                                const BoundaryRequest& request) override;
  absl::StatusOr<int> AtEnd(pb::State& heading, bool may_commit) override;

 private:
  SlotPool::DeviceNeeds device_needs() const override { return {1, options_.standby()}; }
  Slot* NewestWhole() const override;
  void OnNoHostSlot() override { SaveIfDiskIsEmpty(table_.Latest(pb::HOST)); }
  void OnWroteLive(const pb::StateId& id) override;

  struct Due {
    bool checkpoint;
    bool snapshot;
    bool record;
    bool measures;
  };
  Due WhatIsDue(Schedule::Need need) const;
  absl::Status Advance(pb::State& heading, const BoundaryRequest& request);
  absl::Status TakeWhatIsDue(pb::State& heading, Schedule::Need need);
  void TellOfRareCheckpoints();
  void KeepHostFresh();
  void SaveIfDiskIsEmpty(Slot* slot);

  bool at_first_boundary_ = true;
  bool told_of_rare_checkpoints_ = false;
  SlotLease pinned_;  // The older state for a fault that comes back.
};

}  // namespace relight
