// Decides, at each step boundary, what goes into which tier.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/ranks/consensus.h"
#include "runtime/tiers/lower_tiers.h"
#include "runtime/tiers/snapshotter.h"

namespace relight {

// What this attempt starts from.
struct Start {
  pb::Tier tier = pb::NO_TIER;
  pb::StateId id;
  std::optional<int64_t> last_checkpoint_ns;
  Slot* slot = nullptr;
  std::vector<Slot*> damaged;
  bool rolled_back = false;  // To before a suspect state. The same on all ranks.
};

// For the training thread. A `heading` is the state at the boundary, without its entries.
class Tiers {
 public:
  struct Parts {
    Link& link;
    const pb::Options& options;
    const pb::History& history;
    Store& store;
    TrackedState& tracked;
    FrozenSet& frozen;
    const std::unique_ptr<Device>& device;
    const Group& group;
  };
  Tiers(const Parts& parts, const pb::ToWorker::Plan& plan, Slots adopted, const Start& start);
  Tiers(const Tiers&) = delete;
  Tiers& operator=(const Tiers&) = delete;
  ~Tiers();

  // Takes what is due. With `overlap`, BeforeUpdate will be called before tracked state changes.
  absl::Status AtBoundary(pb::State& heading, bool overlap);
  // Returns once this state is where the supervisor can save it, or on disk.
  absl::Status SnapshotFinalState(pb::State& heading);
  // Writes the newest snapshot to disk, and then the state at hand, which may be half a step and so
  // goes into no slot. It is taken as last gathered.
  absl::Status SaveLeftEarly(pb::State& heading);

  // With several ranks, these take the place of AtBoundary: Tidy at every boundary, and at a
  // vote Propose, and then Adopt and CarryOut with what all agreed.
  absl::Status Tidy(int64_t step);
  absl::StatusOr<RankVote> Propose(int64_t step, bool finishing);
  void Adopt(const RankVote& all);
  absl::Status CarryOut(pb::State& heading, const RankVote& all, bool overlap);
  // Writes this rank's part with no vote. It counts if all ranks do so.
  absl::Status SaveUnagreed(pb::State& heading);

  void SaveAtNextBoundary() { schedule_.Ask(Schedule::kNow); }
  // After the history has gained a fork.
  void ForgetAbandoned();
  // After SnapshotFinalState, for what the program does next.
  void FreeGpuMemory();

 private:
  bool MayWrite(bool wait);
  void SaveNext();
  absl::Status Gather(pb::State& heading, bool may_skip = false);
  absl::Status FitSlots();
  // These three give the slot of the new snapshot, or null if they took none.
  absl::StatusOr<Slot*> Place(bool checkpoint, bool overlap);
  absl::StatusOr<Slot*> TakeInto(Slot* slot, Snapshotter::Manner manner);
  absl::StatusOr<Slot*> SaveBlocking(const pb::State& heading);
  Slot* ChooseOnHost(const SnapshotSize& size);
  void RefreshHost(Slot& on_device);
  void KeepHostFresh();
  bool HostIsStale(const Slot& on_device) const;
  void JudgeStandby();
  absl::Status WriteLive(const pb::State& heading);
  absl::Status Drain();

  const Parts parts_;
  const bool predecessor_alive_;
  const std::optional<int64_t> furthest_step_;
  const int64_t first_step_;
  std::vector<Slot*> damaged_;

  SlotTable table_;
  SlotPool pool_;
  Interval interval_;
  Schedule schedule_;
  Snapshotter snapshots_;
  LowerTiers lower_;

  bool warm_ = false;
  bool standby_judged_ = false;
  bool device_is_needed_ = false;  // It alone holds the final state.
  SlotLease pinned_;               // The older state for a fault that comes back.

  // With several ranks.
  SlotLease common_;  // The newest state that all are known to have.
  SlotLease latest_;  // The one after it, until a vote has judged it.
};

}  // namespace relight
