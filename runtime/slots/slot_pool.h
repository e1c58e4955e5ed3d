// The slots of both tiers: how many there are, and which may be overwritten.
#pragma once

#include <functional>
#include <optional>

#include "runtime/link/link.h"
#include "runtime/slots/slot.h"

namespace relight {

struct SlotLimits {
  std::optional<int> device_buffers;
  std::optional<int> host_slots;
  bool leave_room_for_standby = false;
  bool two_buffers_or_none = false;  // A rank must keep one snapshot while it takes the next.
};

// For the training thread. The newest good snapshot of a tier is handed out only if `backed`, which
// says that a lower tier holds a good one, or if another slot of the tier keeps one.
class SlotPool {
 public:
  SlotPool(Link& link, const SlotLimits& limits, Slots adopted);

  const Slots& slots() const { return slots_; }

  // Makes device buffers for snapshots of `size`, as far as there is room. Tries once for a size.
  void ProvideDevice(const SnapshotSize& size, Gpu& gpu);
  bool HasDevice(const SnapshotSize& size) const;
  bool DeviceAllowed() const { return limits_.device_buffers.value_or(1) > 0; }
  uint64_t DeviceBytes() const;

  // Null if the tier is busy. Neither marks the slot as taken.
  Slot* ClaimDevice(const SnapshotSize& size, bool backed);
  // Also makes a new slot where that is better than overwriting.
  Slot* ClaimHost(const SnapshotSize& size, bool on_gpu, bool backed);
  // False once it is known that no host slot will fit.
  bool HostPossible(const SnapshotSize& size) const;

  // The slot of a tier or buffer with the latest snapshot, good or coming. Null if there is none.
  Slot* Latest(pb::Tier tier) const;
  Slot* Latest(const DeviceBuffer& buffer) const;
  bool HasGood(pb::Tier tier) const;

  // Whether a slot that is too small for `size` has served its purpose. Nothing may be queued on a
  // slot that is dropped.
  bool IsOutgrown(const Slot& slot, const SnapshotSize& size) const;
  void Drop(const std::function<bool(const Slot&)>& unwanted);
  // Keeps the slots that exist, and makes no more.
  void StopGrowing(pb::Tier tier);

 private:
  std::vector<Slot*> Select(const std::function<bool(const Slot&)>& wanted) const;
  // It, or a slot that shares its buffer.
  bool IsHeld(const Slot& slot) const;
  absl::Status AddBuffer(const SnapshotSize& size, Gpu& gpu);
  absl::StatusOr<Slot*> AddSlot(const SnapshotSize& size, std::shared_ptr<DeviceBuffer> buffer,
                                int buffer_descriptor);
  Slot* GrowHost(const SnapshotSize& size);

  Link& link_;
  SlotLimits limits_;
  Slots slots_;
  bool device_full_ = false;
  bool host_full_ = false;
};

}  // namespace relight
