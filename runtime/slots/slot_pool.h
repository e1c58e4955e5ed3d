// Makes slots as far as there is room, and tells the supervisor of each.
#pragma once

#include <optional>

#include "runtime/link/link.h"
#include "runtime/slots/slot_table.h"

namespace relight {

// The supervisor holds every slot of the table. For the training thread.
class SlotPool {
 public:
  struct DeviceNeeds {
    int least_buffers;  // Fewer are of no use.
    bool room_for_standby;
  };

  SlotPool(Link& link, SlotTable& table, const pb::ToWorker::Plan& plan);

  // Makes device buffers for snapshots of `size`. Tries once for a size.
  void ProvideDevice(const SnapshotSize& size, Gpu& gpu, DeviceNeeds needs);
  bool HasDevice(const SnapshotSize& size) const;
  bool DeviceAllowed() const { return most_buffers_ > 0; }
  uint64_t DeviceBytes() const;

  // The table's choice, or a new slot where that spares the newest snapshot.
  Slot* ChooseOnHost(const SnapshotSize& size, bool on_gpu, bool disk_is_good);
  // False once it is known that no host slot will fit.
  bool HostPossible(const SnapshotSize& size) const;

  // Spares those that the table still needs.
  void Drop(SlotTable::Filter unwanted);
  // Keeps the slots that exist, and makes no more.
  void StopGrowing(pb::Tier tier);

 private:
  int CountFitting(pb::Tier tier, const SnapshotSize& size) const;
  absl::Status AddBuffer(const SnapshotSize& size, Gpu& gpu);
  absl::StatusOr<Slot*> AddSlot(const SnapshotSize& size, std::shared_ptr<DeviceBuffer> buffer,
                                int buffer_descriptor);
  Slot* GrowHost(const SnapshotSize& size);

  Link& link_;
  SlotTable& table_;
  int most_buffers_;
  std::optional<int> most_host_slots_;
  bool device_full_ = false;
  bool host_full_ = false;
};

}  // namespace relight
