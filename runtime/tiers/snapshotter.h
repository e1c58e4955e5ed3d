// Takes snapshots of the trainer's state, and learns what became of them.
#pragma once

#include <deque>
#include <memory>

#include "runtime/device/device.h"
#include "runtime/link/link.h"
#include "runtime/slots/slot_table.h"
#include "runtime/state/tracked_state.h"
#include "runtime/tiers/frozen_set.h"
#include "runtime/tiers/pacing.h"

namespace relight {

// For the training thread. A new NaN or infinity ends the process with a report.
class Snapshotter {
 public:
  Snapshotter(Link& link, TrackedState& tracked, FrozenSet& frozen,
              const std::unique_ptr<Device>& device, SlotTable& table, Pacing& pacing)
      : link_(link),
        tracked_(tracked),
        frozen_(frozen),
        device_(device),
        table_(table),
        pacing_(pacing) {}

  // Collects the host's share of the state. `heading` is all of it but the entries.
  // With `may_skip`, no snapshot may follow, so the look at the frozen entries is left to Take.
  absl::Status Gather(pb::State& heading, bool may_skip);
  const SnapshotSize& size() const { return size_; }
  // What was gathered, where the trainer has it, with its sums.
  absl::StatusOr<StateView> LiveView(const pb::State& heading);
  // In place of Gather, for a state that may be half a step.
  absl::Status SaveFrozenAsItIs(pb::State& heading);

  struct Manner {
    bool overlapped = false;      // With the next step, where it can be.
    bool for_checkpoint = false;  // From the moment that it commits, a successor would save it.
  };

  // Of what was gathered, into a slot that is prepared. Gives the slot, or null if frozen entries
  // have changed, so that what was gathered is not the whole state.
  absl::StatusOr<Slot*> Take(Slot& slot, int64_t last_checkpoint_ns, Manner manner);
  // The same for a boundary record, in a slot of `records`. `ending` follows its host entries.
  absl::StatusOr<Slot*> TakeRecord(SlotTable& records, Slot& slot, int64_t last_checkpoint_ns,
                                   std::string_view ending, bool checked);
  SnapshotSize RecordSize(std::string_view ending) const;
  // The last two did not count, so the next snapshot must not overlap.
  bool overlaps_keep_failing() const { return failed_overlaps_ >= 2; }
  double gather_seconds() const { return gather_seconds_; }

  // Takes note of the snapshots that have committed. Does not wait.
  void Poll(bool all_done = false);
  // Waits for all of them.
  absl::Status AwaitQueued();

 private:
  struct Queued {
    SlotTable* table;
    Slot* slot;
    SnapshotOrder::Late late;
    uint64_t entries_version;
    int64_t began_ns;
    double host_seconds;
    int64_t last_step;  // The GPU has done all for it once it is past this.
  };

  absl::Status CheckFrozen();
  absl::StatusOr<Slot*> Queue(SlotTable& table, Slot& slot, const SnapshotSize& size,
                              int64_t last_checkpoint_ns, SnapshotOrder::Late late,
                              bool for_checkpoint, std::string_view ending);
  void FillHostPart(Slot& slot, bool is_record);
  void NoteEarlyChanges(const Slot& slot);
  void NoteCost(const Queued& queued, bool committed);
  void Committed(const Queued& queued);
  [[noreturn]] void ReportPoison(const Slot& slot, uint64_t entries_version);

  Link& link_;
  TrackedState& tracked_;
  FrozenSet& frozen_;
  const std::unique_ptr<Device>& device_;
  SlotTable& table_;
  Pacing& pacing_;

  pb::StateId id_;
  std::string description_;
  SnapshotSize size_;
  double gather_seconds_ = 0;
  bool frozen_checked_ = false;  // For what was gathered.
  double frozen_seconds_ = 0;    // What that cost training.
  int64_t last_check_ns_ = 0;
  int64_t last_check_step_ = 0;
  uint64_t committed_ = 0;
  int failed_overlaps_ = 0;  // Since the last snapshot that counted.
  pb::Tier timed_tier_ = pb::NO_TIER;
  std::deque<Queued> queued_;
};

// Ends the process with a report. `step` is the last one that ran.
[[noreturn]] void ReportNonFinite(std::string_view entry, int64_t step);

}  // namespace relight
