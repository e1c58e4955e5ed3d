#include "runtime/slots/slot_pool.h"

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include "base/message.h"
#include "base/status_macros.h"
#include "runtime/slots/room.h"

namespace relight {
namespace {

constexpr int kDeviceBuffers = 2;
constexpr int kHostSlotsBehindGpu = 2;
constexpr int kHostSlotsOnCpu = 3;  // The newest, the next, and one on its way to disk.
constexpr int kSlotsInABuffer = 6;
constexpr uint64_t kSmallHostPart = 8 << 20;  // Cheap enough to keep that many times.

// Counted for the process, since a later run in it adopts an earlier one's slots.
uint64_t NewId(const Link& link) {
  static std::atomic<uint32_t> made = 0;
  return uint64_t{link.launch()} << 32 | ++made;
}

std::set<const DeviceBuffer*> BuffersOf(const std::vector<Slot*>& slots) {
  std::set<const DeviceBuffer*> buffers;
  for (const Slot* slot : slots) buffers.insert(slot->buffer());
  buffers.erase(nullptr);
  return buffers;
}

absl::Status NoRoom(uint64_t bytes, uint64_t room) {
  return absl::ResourceExhaustedError(
      absl::StrCat("it takes ", FormatBytes(bytes), ", and ", FormatBytes(room), " can be spared"));
}

}  // namespace

SlotPool::SlotPool(Link& link, SlotTable& table, const pb::ToWorker::Plan& plan)
    : link_(link), table_(table), most_buffers_(kDeviceBuffers) {
  if (plan.has_device_slots()) most_buffers_ = std::min(kDeviceBuffers, plan.device_slots());
  if (plan.has_host_slots()) most_host_slots_ = plan.host_slots();
}

int SlotPool::CountFitting(pb::Tier tier, const SnapshotSize& size) const {
  return table_.Count([&](const Slot& slot) { return slot.tier() == tier && slot.Fits(size); });
}

bool SlotPool::HasDevice(const SnapshotSize& size) const {
  return size.device_bytes > 0 && CountFitting(pb::DEVICE, size) > 0;
}

uint64_t SlotPool::DeviceBytes() const {
  uint64_t bytes = 0;
  const auto all = [](const Slot& /*slot*/) { return true; };
  for (const DeviceBuffer* buffer : BuffersOf(table_.Select(all))) bytes += buffer->bytes;
  return bytes;
}

void SlotPool::ProvideDevice(const SnapshotSize& size, Gpu& gpu, DeviceNeeds needs) {
  if (size.device_bytes == 0) return;
  const auto fits = [&](const Slot& slot) { return slot.tier() == pb::DEVICE && slot.Fits(size); };
  const int before = BuffersOf(table_.Select(fits)).size();
  int count = before;
  for (; count < most_buffers_ && !device_full_; count += !device_full_) {
    // A standby is worth more than a second buffer.
    const uint64_t kept_free =
        count > 0 && needs.room_for_standby ? UsedGpuBytes(gpu, DeviceBytes()) : 0;
    const uint64_t room = GpuRoom(gpu);
    const uint64_t needed = size.device_bytes + (kept_free <= room ? kept_free : 0);
    const absl::Status added =
        needed <= room ? AddBuffer(size, gpu) : NoRoom(size.device_bytes, room);
    device_full_ = !added.ok();
    if (device_full_ && count == 0) {
      Say("no snapshot in GPU memory: ", added.message(), ". Host memory serves instead.");
    }
  }
  if (before == 0 && count > 0 && count < needs.least_buffers) {
    Say("no snapshot in GPU memory: a rank needs room for two. Host memory serves instead.");
    Drop(fits);
    StopGrowing(pb::DEVICE);
  }
}

absl::Status SlotPool::AddBuffer(const SnapshotSize& size, Gpu& gpu) {
  const uint64_t host_part = SlotLayout(size, true).end;
  if (host_part > kSmallHostPart && host_part > HostRoom()) {
    return absl::ResourceExhaustedError("its host entries do not fit");
  }
  UniqueFd descriptor;
  const auto buffer = std::make_shared<DeviceBuffer>(
      NewId(link_), ExportedMemory::Create(gpu, size.device_bytes, descriptor));
  RETURN_IF_ERROR(buffer->memory.status());
  for (int i = 0; i < (host_part <= kSmallHostPart ? kSlotsInABuffer : 1); ++i) {
    RETURN_IF_ERROR(AddSlot(size, buffer, descriptor.get()).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<Slot*> SlotPool::AddSlot(const SnapshotSize& size,
                                        std::shared_ptr<DeviceBuffer> buffer,
                                        int buffer_descriptor) {
  ASSIGN_OR_RETURN(SharedMemory memory, MakeSlotMemory({size, buffer != nullptr}));

  pb::FromWorker note;
  pb::Slot& described = *note.mutable_hold_slot();
  described.set_id(NewId(link_));
  described.set_tier(buffer != nullptr ? pb::DEVICE : pb::HOST);
  std::vector<int> descriptors = {memory.fd()};
  if (buffer != nullptr) {
    described.set_device_bytes(buffer->bytes);
    described.set_device_buffer(buffer->number);
    described.set_device_uuid((*buffer->memory)->gpu().uuid());
    descriptors.push_back(buffer_descriptor);
  }
  link_.Note(note, descriptors);
  return table_.Add(std::make_unique<Slot>(described.id(), std::move(memory), std::move(buffer)));
}

Slot* SlotPool::ChooseOnHost(const SnapshotSize& size, bool on_gpu, bool disk_is_good) {
  Slot* chosen = table_.ChooseOnHost(size, disk_is_good);
  if (chosen != nullptr && chosen != table_.Latest(pb::HOST)) return chosen;
  const int limit = most_host_slots_.value_or(on_gpu ? kHostSlotsBehindGpu : kHostSlotsOnCpu);
  Slot* added = !host_full_ && CountFitting(pb::HOST, size) < limit ? GrowHost(size) : nullptr;
  return added != nullptr ? added : chosen;
}

Slot* SlotPool::GrowHost(const SnapshotSize& size) {
  const uint64_t bytes = SlotLayout(size, false).end;
  // Slots that are still being touched will take their share.
  const int promised = table_.Count(
      [](const Slot& slot) { return slot.tier() == pb::HOST && slot.leased() && !slot.good(); });
  const uint64_t room = HostRoom();
  absl::StatusOr<Slot*> added = NoRoom(bytes, room);
  if (bytes <= kSmallHostPart || bytes * (1 + promised) <= room) added = AddSlot(size, nullptr, -1);
  if (added.ok()) return *added;
  host_full_ = true;
  if (!HostPossible(size)) {
    Say("no snapshot in host memory: ", added.status().message(), ". Checkpoints serve instead.");
  }
  return nullptr;
}

bool SlotPool::HostPossible(const SnapshotSize& size) const {
  return (!host_full_ && most_host_slots_.value_or(1) > 0) || CountFitting(pb::HOST, size) > 0;
}

void SlotPool::Drop(SlotTable::Filter unwanted) {
  for (const Slot* slot : table_.Select(unwanted)) {
    // Unmapped after the note, so that the supervisor lets go of it meanwhile.
    const std::unique_ptr<Slot> removed = table_.Remove(*slot);
    if (removed == nullptr) continue;
    (slot->tier() == pb::DEVICE ? device_full_ : host_full_) = false;
    pb::FromWorker note;
    note.set_drop_slot(slot->id());
    link_.Note(note);
  }
}

void SlotPool::StopGrowing(pb::Tier tier) {
  if (tier == pb::DEVICE) most_buffers_ = 0;
  if (tier == pb::HOST) most_host_slots_ = 0;
}

}  // namespace relight
