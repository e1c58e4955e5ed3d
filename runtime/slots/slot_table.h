// What each slot holds, and which one may be overwritten. No I/O, no CUDA and no clock.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/slots/slot.h"

namespace relight {

// Keeps a slot and its snapshot. It must end on the training thread, and before the table does.
using SlotLease = std::unique_ptr<Slot, Slot::EndLease>;

// Only this class changes a slot's content and leases. It never offers for overwriting
// - anything before TakeOver,
// - the last good state there is,
// - a slot that is leased or awaits a save, or one that shares its memory.
// For the training thread.
class SlotTable {
 public:
  using Filter = absl::FunctionRef<bool(const Slot&)>;

  explicit SlotTable(Slots adopted) : slots_(std::move(adopted)) {}

  // Once the predecessor is gone. Discards `unwanted`, and what its GPU overwrote at the last.
  void TakeOver(const std::vector<Slot*>& unwanted);
  bool writable() const { return writable_; }

  Slot* Add(std::unique_ptr<Slot> slot) { return slots_.emplace_back(std::move(slot)).get(); }
  // Null for a slot that is still needed. Nothing may be queued on it.
  std::unique_ptr<Slot> Remove(const Slot& slot);
  // Empty for null.
  SlotLease Lease(Slot* slot);

  // A slot is kQueued or kFilling from Begin to End.
  void Begin(Slot& slot, Slot::Content content) { slot.content_ = content; }
  void End(Slot& slot, bool committed);
  // Takes the mark away, so that no successor finds the snapshot either.
  void Discard(Slot& slot);
  // Of the good snapshots. Does nothing before TakeOver.
  void DiscardIf(Filter unwanted);

  // Where the next snapshot of `size` goes; null if the tier is busy.
  Slot* ChooseOnDevice(const SnapshotSize& size, bool disk_is_good) const;
  Slot* ChooseOnHost(const SnapshotSize& size, bool disk_is_good) const;
  // The oldest snapshot that awaits a save, since nothing is written behind the newest checkpoint.
  Slot* NextToSave(Filter wanted) const;
  // Whether a slot is too small for `size` and has served its purpose.
  bool IsOutgrown(const Slot& slot, const SnapshotSize& size) const;

  // The latest snapshot, good or queued; null if there is none.
  Slot* Latest(Filter wanted) const;
  Slot* Latest(pb::Tier tier) const;
  // The latest in the memory of `slot`, which may share a buffer with others.
  Slot* Occupant(const Slot& slot) const;
  int Count(Filter wanted) const;
  std::vector<Slot*> Select(Filter wanted) const;
  const Slots& slots() const { return slots_; }

 private:
  bool IsNeeded(const Slot& slot) const;

  Slots slots_;
  bool writable_ = false;
};

}  // namespace relight
