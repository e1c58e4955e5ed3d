// Carries snapshots down to host memory and to disk, beside training.
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "checkpoint/store/store.h"
#include "runtime/device/device.h"
#include "runtime/slots/slot_pool.h"
#include "runtime/tiers/background.h"
#include "runtime/tiers/budget.h"
#include "runtime/tiers/schedule.h"

namespace relight {

// Leases each slot for as long as the background thread or the supervisor uses it. A snapshot
// stays flagged until its save has succeeded or failed. For the training thread.
class LowerTiers {
 public:
  LowerTiers(Link& link, const std::unique_ptr<Device>& device, SlotTable& table, SlotPool& pool,
             Schedule& schedule, Store& store, const pb::History& history,
             const pb::ToWorker::Plan& plan, bool disk_is_good);

  // Takes note of what has finished. To wait, no snapshot may be queued.
  void Collect(bool wait);
  void AwaitBackground();
  // At each boundary. Tells `budget` what the background thread does, and has that follow it.
  void Report(Budget& budget, int64_t now_ns);

  bool idle() const { return background_.idle(); }
  // While it is, start no save.
  bool disk_busy() const { return source_ != nullptr || awaits_supervisor(); }
  bool disk_is_good() const { return disk_is_good_; }
  // Whether a snapshot has proved damaged on its way to disk.
  bool found_damage() const { return found_damage_; }
  // The next flagged snapshot whose save has not begun, or null.
  Slot* NextToSave() const;

  // Whether a snapshot can go into `slot` now. Prepares a small one at once, and a large one in the
  // background.
  bool MakeReady(Slot& slot, const SnapshotSize& size);
  bool IsQuicklyReady(const Slot& slot, const SnapshotSize& size) const;

  // The snapshots may still be queued.
  void CopyToHost(Slot& from, Slot& to, bool and_save);
  void Save(Slot& slot);
  // Writes on this thread.
  absl::Status Write(StateView view);

 private:
  bool awaits_supervisor() const { return awaits_disk_idle_ || !read_by_supervisor_.empty(); }
  void PrepareInBackground(Slot& slot, const SnapshotSize& size);
  void PauseAfterPin(double seconds);
  void RetireIfUnprepared(Slot& slot, const absl::Status& prepared);
  void BeginSave(Slot& slot);
  // These two are this process's share of a save, on either thread.
  void AskSupervisor(const Slot& slot);
  absl::Status WriteHere(const pb::History& history, StateView view, Gpu* gpu);
  // After that share. `read` is the slot that the supervisor was asked to save, if any.
  void HandOver(const absl::Status& status, Slot* read);
  void Answered(const pb::ToWorker& answer);

  Link& link_;
  const std::unique_ptr<Device>& device_;
  SlotTable& table_;
  SlotPool& pool_;
  Schedule& schedule_;
  Store& store_;
  const pb::History& history_;

  bool disk_is_good_;
  SlotLease source_;                                  // Of the save, until HandOver.
  std::map<uint64_t, SlotLease> read_by_supervisor_;  // By id. A predecessor can leave several.
  bool awaits_disk_idle_;
  double own_write_seconds_ = 0;  // Of the last checkpoint that this process wrote itself.
  uint64_t host_copies_ = 0;      // The background thread's.
  bool found_damage_ = false;
  // For how long the background thread has used the driver or the link.
  std::atomic<int64_t> intruded_ns_ = 0;
  std::atomic<double> pin_share_ = 1;  // Of the time, at most. Less while the budget is spent.
  std::atomic<bool> awaited_ = false;
  const std::function<bool()> go_on_ = [this] { return background_.go_on(); };
  Background background_;  // Last, so that its thread ends first.
};

}  // namespace relight
