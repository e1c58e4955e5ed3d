// Decides, at each step boundary, what goes into which tier, and whether the run stops there.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/tiers/boundary_records.h"
#include "runtime/tiers/lower_tiers.h"
#include "runtime/tiers/snapshotter.h"
#include "runtime/tiers/updates.h"

namespace relight {

// What this attempt starts from.
struct Start {
  pb::StateId id;
  bool from_disk = false;
  Slot* slot = nullptr;  // That it came from, if any.
  int64_t last_checkpoint_ns = 0;
  bool rescued = false;
  TrainerMemory memory;
  Slots adopted;
  std::vector<Slot*> damaged;
  bool rolled_back = false;  // To before a suspect state. The same on all ranks.
};

struct BoundaryRequest {
  bool may_commit = false;
  bool after_update = false;  // BeforeUpdate was called since the last boundary.
  bool step_follows = false;
  bool save = false;     // The trainer has asked for a checkpoint.
  bool is_best = false;  // By --keep-best.
};

// SingleRankTiers and MultiRankTiers decide when to act, and this class how. Whenever a snapshot is
// flagged for a checkpoint, a save is under way. For the training thread. A `heading` is the state
// at the boundary, without its entries.
class Tiers {
 public:
  Tiers(Link& link, const pb::Options& options, const pb::ToWorker::Plan& plan,
        const pb::History& history, const Group& group, Store& store, TrackedState& tracked,
        FrozenSet& frozen, const std::unique_ptr<Device>& device, Start start);
  virtual ~Tiers();

  // Gives the signal, or 0 for --stop-at-step, if the run stops here. Its last state is then safe.
  virtual absl::StatusOr<std::optional<int>> AtBoundary(pb::State& heading,
                                                        const BoundaryRequest& request) = 0;
  // Makes the last state safe, and gives the stop signal that has come, or 0.
  virtual absl::StatusOr<int> AtEnd(pb::State& heading, bool may_commit) = 0;
  // After AtEnd, for what the program does next.
  void FreeGpuMemory();
  // After the history has gained a fork.
  void ForgetAbandoned();
  // Before a fork in mid-training: until no snapshot, copy or save is under way.
  absl::Status AwaitAll();

 protected:
  virtual SlotPool::DeviceNeeds device_needs() const = 0;
  // The newest snapshot that is a state of the whole run, or null.
  virtual Slot* NewestWhole() const = 0;
  virtual void OnNoHostSlot() {}
  virtual void OnWroteLive(const pb::StateId& /*id*/) {}

  // Takes note of what has finished since the last boundary.
  absl::Status Poll(int64_t step, const BoundaryRequest& request);
  // The boundary of the last Poll, with the size that was last gathered.
  Pacing::Boundary Present() const;
  // Whether a snapshot taken there may overlap the step.
  bool Overlaps() const { return step_follows_ && Present().update_is_coming; }
  // Until a state has been gathered after the warm-up, it is not known which tier has room.
  bool NeedsPlace() const { return warm_ && !placed_ && pacing_.interval.Due(step_, now_ns_); }
  // False while the predecessor lives.
  bool TakeOver(bool wait);
  void SaveNext();
  bool IsStopStep(int64_t step) const;
  void ReportStandbyRoom(const std::string& obstacle);

  absl::Status Gather(pb::State& heading, bool may_skip = false);
  // After Gather. They give the slot of the new snapshot, or null if they took none. Take skips a
  // busy tier, whereas SaveBlocking waits, and writes the checkpoint itself if it must.
  absl::StatusOr<Slot*> Take(Snapshotter::Manner manner);
  absl::StatusOr<Slot*> SaveBlocking(const pb::State& heading);

  // Has the slot for the next host snapshot made ready, while the budget does not allow one yet.
  void PrepareHost();
  bool WantsHostCopy(const Slot& on_device) const;
  void CopyToHost(Slot& on_device);

  // Returns once this state is where the supervisor can save it, or on disk.
  absl::Status SnapshotFinalState(pb::State& heading);
  // Writes the newest snapshot to disk, and then the state at hand, which may be half a step and so
  // goes into no slot. It is taken as last gathered.
  absl::Status SaveLeftEarly(pb::State& heading);

  Link& link_;
  const pb::Options& options_;
  const pb::ToWorker::Plan& plan_;
  const pb::History& history_;
  const Group& group_;
  const std::unique_ptr<Device>& device_;
  Start start_;
  SlotTable table_;
  SlotPool pool_;
  Pacing pacing_;
  Updates updates_;
  Schedule schedule_;
  Snapshotter snapshots_;
  BoundaryRecords records_;
  LowerTiers lower_;
  bool warm_ = false;
  bool owes_standby_room_ = options_.standby();

 private:
  absl::StatusOr<Slot*> TakeInto(Slot* slot, Snapshotter::Manner manner = {});
  Slot* ChooseOnHost(const SnapshotSize& size);
  absl::Status WriteLive(const pb::State& heading);
  absl::Status Drain();
  void MeasureLink(Gpu& gpu);

  TrackedState& tracked_;
  int64_t step_ = 0;
  int64_t now_ns_ = 0;
  bool step_follows_ = false;
  bool placed_ = false;
  bool link_measured_ = false;
  bool can_overlap_ = false;       // As last gathered.
  bool device_is_needed_ = false;  // It alone holds the final state.
};

}  // namespace relight
