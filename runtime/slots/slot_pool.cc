#include "runtime/slots/slot_pool.h"

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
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

int64_t TakenAt(const Slot* slot) { return slot == nullptr ? 0 : slot->label().taken_ns; }

Slot* LatestOf(const std::vector<Slot*>& slots) {
  Slot* latest = nullptr;
  for (Slot* slot : slots) {
    if (slot->content == Slot::kEmpty) continue;
    if (latest == nullptr || TakenAt(slot) > TakenAt(latest)) latest = slot;
  }
  return latest;
}

}  // namespace

SlotPool::SlotPool(Link& link, const SlotLimits& limits, Slots adopted)
    : link_(link), limits_(limits), slots_(std::move(adopted)) {}

std::vector<Slot*> SlotPool::Select(const std::function<bool(const Slot&)>& wanted) const {
  std::vector<Slot*> selected;
  for (const auto& slot : slots_) {
    if (wanted(*slot)) selected.push_back(slot.get());
  }
  return selected;
}

Slot* SlotPool::Latest(pb::Tier tier) const {
  // A slot's label changes while the background thread fills it.
  return LatestOf(Select([&](const Slot& slot) {
    return slot.tier() == tier &&
           (slot.content == Slot::kGood || slot.holds == 0 || tier == pb::DEVICE);
  }));
}

Slot* SlotPool::Latest(const DeviceBuffer& buffer) const {
  return LatestOf(Select([&](const Slot& slot) { return slot.buffer() == &buffer; }));
}

bool SlotPool::HasGood(pb::Tier tier) const {
  return absl::c_any_of(slots_, [&](const auto& slot) {
    return slot->tier() == tier && slot->content == Slot::kGood;
  });
}

bool SlotPool::IsHeld(const Slot& slot) const {
  if (slot.buffer() == nullptr) return slot.holds > 0;
  return absl::c_any_of(slots_, [&](const auto& other) {
    return other->buffer() == slot.buffer() && other->holds > 0;
  });
}

bool SlotPool::HasDevice(const SnapshotSize& size) const {
  return size.device_bytes > 0 && absl::c_any_of(slots_, [&](const auto& slot) {
           return slot->tier() == pb::DEVICE && slot->Fits(size);
         });
}

uint64_t SlotPool::DeviceBytes() const {
  std::set<const DeviceBuffer*> counted;
  uint64_t bytes = 0;
  for (const auto& slot : slots_) {
    const DeviceBuffer* buffer = slot->buffer();
    if (buffer != nullptr && buffer->memory.ok() && counted.insert(buffer).second) {
      bytes += (*buffer->memory)->size();
    }
  }
  return bytes;
}

void SlotPool::ProvideDevice(const SnapshotSize& size, Gpu& gpu) {
  if (size.device_bytes == 0) return;
  std::set<const DeviceBuffer*> fitting;
  for (const auto& slot : slots_) {
    if (slot->tier() == pb::DEVICE && slot->Fits(size)) fitting.insert(slot->buffer());
  }
  const int limit = std::min(kDeviceBuffers, limits_.device_buffers.value_or(kDeviceBuffers));
  int count = fitting.size();
  for (; count < limit && !device_full_; count += !device_full_) {
    // A standby is worth more than a second buffer.
    const uint64_t kept_free =
        count > 0 && limits_.leave_room_for_standby ? StandbyGpuBytes(gpu, DeviceBytes()) : 0;
    const uint64_t room = GpuRoom(gpu);
    const bool standby_fits = kept_free <= room;
    absl::Status added =
        absl::ResourceExhaustedError(absl::StrCat("it takes ", FormatBytes(size.device_bytes),
                                                  ", and ", FormatBytes(room), " can be spared"));
    if (size.device_bytes + (standby_fits ? kept_free : 0) <= room) added = AddBuffer(size, gpu);
    device_full_ = !added.ok();
    if (device_full_ && count == 0) {
      Say("no snapshot in GPU memory: ", added.message(), ". Host memory serves instead.");
    }
  }
  if (count == 1 && fitting.empty() && limits_.two_buffers_or_none) {
    Say("no snapshot in GPU memory: a rank needs room for two. Host memory serves instead.");
    Drop([&](const Slot& slot) { return slot.tier() == pb::DEVICE && slot.Fits(size); });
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
      DeviceBuffer{NewId(link_), ExportedMemory::Create(gpu, size.device_bytes, descriptor)});
  RETURN_IF_ERROR(buffer->memory.status());
  for (int i = 0; i < (host_part <= kSmallHostPart ? kSlotsInABuffer : 1); ++i) {
    RETURN_IF_ERROR(AddSlot(size, buffer, descriptor.get()).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<Slot*> SlotPool::AddSlot(const SnapshotSize& size,
                                        std::shared_ptr<DeviceBuffer> buffer,
                                        int buffer_descriptor) {
  // Pages that stay untouched cost nothing, and let blobs grow.
  const SlotLayout layout(size, buffer != nullptr);
  const uint64_t slack = (1 << 20) + (layout.end - layout.state) / 4;
  ASSIGN_OR_RETURN(SharedMemory memory,
                   SharedMemory::Create("relight-slot", RoundUp(layout.end + slack, kPageBytes)));

  pb::FromWorker note;
  pb::Slot& described = *note.mutable_hold_slot();
  described.set_id(NewId(link_));
  described.set_tier(buffer != nullptr ? pb::DEVICE : pb::HOST);
  std::vector<int> descriptors = {memory.fd()};
  if (buffer != nullptr) {
    described.set_device_bytes((*buffer->memory)->size());
    described.set_device_buffer(buffer->number);
    described.set_device_uuid((*buffer->memory)->gpu().uuid());
    descriptors.push_back(buffer_descriptor);
  }
  link_.Note(note, descriptors);
  return slots_
      .emplace_back(std::make_unique<Slot>(described.id(), std::move(memory), std::move(buffer)))
      .get();
}

Slot* SlotPool::ClaimDevice(const SnapshotSize& size, bool backed) {
  const Slot* latest = Latest(pb::DEVICE);
  Slot* best = nullptr;
  for (Slot* slot : Select([&](const Slot& s) { return s.buffer() != nullptr && s.Fits(size); })) {
    if (IsHeld(*slot)) continue;
    const Slot* occupant = Latest(*slot->buffer());
    const auto others = Select([&](const Slot& other) {
      return other.buffer() != nullptr && other.buffer() != slot->buffer() &&
             other.content != Slot::kEmpty;
    });
    // The GPU overwrites a buffer only after what is queued before has committed.
    if (occupant != nullptr && occupant == latest && others.empty() && !backed) continue;
    // The host overwrites a slot's own memory at once, so it must be spent, or have no stand-in.
    if (slot->content != Slot::kEmpty) {
      const bool alone =
          Select([&](const Slot& s) { return s.buffer() == slot->buffer(); }).size() == 1;
      const bool covered = backed || absl::c_any_of(others, [](const Slot* other) {
                             return other->content == Slot::kGood;
                           });
      if (!alone || !covered || latest->content != Slot::kGood) continue;
    }
    if (best == nullptr || TakenAt(occupant) < TakenAt(Latest(*best->buffer()))) best = slot;
  }
  return best;
}

Slot* SlotPool::ClaimHost(const SnapshotSize& size, bool on_gpu, bool backed) {
  const auto fitting = Select([&](const Slot& s) { return s.tier() == pb::HOST && s.Fits(size); });
  const auto good =
      Select([](const Slot& s) { return s.tier() == pb::HOST && s.content == Slot::kGood; });
  Slot* newest = LatestOf(good);
  Slot* older = nullptr;
  bool one_is_coming = false;
  for (Slot* slot : fitting) {
    if (slot->content == Slot::kEmpty && slot->holds == 0) return slot;
    one_is_coming |= slot->content != Slot::kGood;
    if (slot->content != Slot::kGood || slot->holds > 0 || slot == newest) continue;
    if (older == nullptr || TakenAt(slot) < TakenAt(older)) older = slot;
  }
  if (older != nullptr) return older;

  const int limit = limits_.host_slots.value_or(on_gpu ? kHostSlotsBehindGpu : kHostSlotsOnCpu);
  if (static_cast<int>(fitting.size()) < limit) {
    if (Slot* added = GrowHost(size)) return added;
  }
  const bool spared = newest != nullptr && newest->holds == 0 && newest->Fits(size) &&
                      !one_is_coming && (backed || good.size() > 1);
  return spared ? newest : nullptr;
}

Slot* SlotPool::GrowHost(const SnapshotSize& size) {
  if (host_full_) return nullptr;
  const uint64_t bytes = SlotLayout(size, false).end;
  // Slots that are still being touched will take their share.
  const uint64_t promised =
      bytes * absl::c_count_if(slots_, [](const auto& slot) {
        return slot->tier() == pb::HOST && slot->holds > 0 && slot->content != Slot::kGood;
      });
  const uint64_t room = HostRoom();
  absl::StatusOr<Slot*> added = absl::ResourceExhaustedError(
      absl::StrCat("it takes ", FormatBytes(bytes), ", and ", FormatBytes(room), " can be spared"));
  if (bytes <= kSmallHostPart || bytes + promised <= room) added = AddSlot(size, nullptr, -1);
  if (added.ok()) return *added;
  host_full_ = true;
  if (!HostPossible(size)) {
    Say("no snapshot in host memory: ", added.status().message(), ". Checkpoints serve instead.");
  }
  return nullptr;
}

bool SlotPool::HostPossible(const SnapshotSize& size) const {
  return (!host_full_ && limits_.host_slots.value_or(1) > 0) ||
         absl::c_any_of(slots_, [&](const auto& slot) {
           return slot->tier() == pb::HOST && slot->Fits(size);
         });
}

bool SlotPool::IsOutgrown(const Slot& slot, const SnapshotSize& size) const {
  if (slot.Fits(size) || IsHeld(slot)) return false;
  const Slot* occupant = slot.buffer() != nullptr ? Latest(*slot.buffer()) : &slot;
  if (occupant == nullptr || occupant->content == Slot::kEmpty) return true;
  return absl::c_any_of(slots_, [&](const auto& other) {
    return other->content == Slot::kGood && TakenAt(other.get()) > TakenAt(occupant);
  });
}

void SlotPool::Drop(const std::function<bool(const Slot&)>& unwanted) {
  for (const Slot* slot : Select(unwanted)) {
    (slot->tier() == pb::DEVICE ? device_full_ : host_full_) = false;
    pb::FromWorker note;
    note.set_drop_slot(slot->id());
    link_.Note(note);
    slots_.erase(absl::c_find_if(slots_, [&](const auto& kept) { return kept.get() == slot; }));
  }
}

void SlotPool::StopGrowing(pb::Tier tier) {
  (tier == pb::DEVICE ? limits_.device_buffers : limits_.host_slots) = 0;
}

}  // namespace relight
