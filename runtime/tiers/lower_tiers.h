// Carries snapshots down to host memory and to disk, beside training.
#pragma once

#include <map>
#include <memory>

#include "checkpoint/store/store.h"
#include "runtime/device/device.h"
#include "runtime/link/link.h"
#include "runtime/slots/slot_pool.h"
#include "runtime/tiers/background.h"
#include "runtime/tiers/schedule.h"

namespace relight {

// For the training thread. Holds each slot for as long as it works on it. One save at a time.
class LowerTiers {
 public:
  LowerTiers(Link& link, const std::unique_ptr<Device>& device, SlotPool& pool, Schedule& schedule,
             Store& store, const pb::History& history, bool disk_is_good);

  // Books what has finished. Waiting needs the snapshots settled.
  void Collect();
  void AwaitBackground() { background_.Collect(true); }
  void AwaitDisk();

  bool idle() const { return background_.idle(); }
  bool disk_busy() const { return disk_busy_; }
  bool disk_is_good() const { return disk_is_good_; }

  // Whether a snapshot can go into `slot` now. Prepares a small one at once, and a large one in the
  // background.
  bool MakeReady(Slot& slot, const SnapshotSize& size);
  bool IsQuicklyReady(const Slot& slot, const SnapshotSize& size) const;

  // The slots' snapshots may still be coming.
  void Demote(Slot& from, Slot& to, bool and_save);
  void Save(Slot& slot);
  // A predecessor's save, which the supervisor is still working on. Null for what needs no slot.
  void InheritSave(Slot* slot);

  // Writes on this thread, with the disk free.
  absl::Status Write(StateView view);

 private:
  absl::Status Prepare(Slot& slot, const SnapshotSize& size, Gpu* gpu);
  void Unusable(Slot& slot, const absl::Status& why);
  void BeginSave(Slot& slot);
  void AskForSave(Slot& slot);
  void SayWritten(const pb::StateId& id);
  // After the worker's share of a save. `saving` is what the supervisor now reads, if anything.
  void Handed(const absl::Status& status, Slot* saving);
  void Answered(const pb::ToWorker::Saved& saved);

  Link& link_;
  const std::unique_ptr<Device>& device_;
  SlotPool& pool_;
  Schedule& schedule_;
  Store& store_;
  const pb::History& history_;

  bool disk_is_good_;
  bool disk_busy_ = false;
  // By id, with 0 and null for a checkpoint that this process wrote. A flush can leave several.
  std::map<uint64_t, Slot*> unanswered_;
  double own_write_seconds_ = 0;  // Of the last checkpoint that this process wrote itself.
  uint64_t demotions_ = 0;        // The background thread's.
  Background background_;
};

}  // namespace relight
