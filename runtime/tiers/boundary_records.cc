#include "runtime/tiers/boundary_records.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "base/message.h"
#include "base/monotonic.h"
#include "base/status_macros.h"
#include "proto/rescue.h"
#include "runtime/cuda/memory/allocations.h"
#include "runtime/link/leave.h"
#include "runtime/slots/room.h"

namespace relight {
namespace {

constexpr uint64_t kMostBytes = 64 << 20;
constexpr int64_t kCheckSpacing = 16;  // The first is checked, the 16th, the 256th, and so on.

}  // namespace

bool BoundaryRecords::Suit() const {
  return tracked_.late_offset() < snapshots_.size().device_bytes &&
         SlotLayout(snapshots_.RecordSize(""), false).end <= kMostBytes;
}

absl::Status BoundaryRecords::FindAllocations(Gpu& gpu) {
  if (std::exchange(allocations_version_, tracked_.version()) == tracked_.version()) {
    return absl::OkStatus();
  }
  const auto use = gpu.Use();
  Allocations allocations;
  for (const Region& region : tracked_.changing().regions) {
    if (region.late) RETURN_IF_ERROR(AddAllocation(region.data, allocations));
  }
  allocations_ = EncodeAllocations(allocations);

  // The helper holds them all and copies one at a time. The successor starts beside the copy.
  uint64_t held = 0;
  uint64_t largest = 0;
  for (const auto& [begin, allocation] : allocations) {
    held += allocation.bytes;
    largest = std::max(largest, allocation.bytes);
  }
  const uint64_t state = snapshots_.size().device_bytes;
  const uint64_t needed = std::max(held + std::min(largest, state), state + memory_.bytes_at_start);
  ASSIGN_OR_RETURN(const Gpu::Memory memory, gpu.memory());
  successor_fits_ = needed + ContextBytes(gpu) <= memory.total;
  return absl::OkStatus();
}

// A dead worker can free nothing, and a caching allocator fills the GPU whatever it needs.
absl::StatusOr<UniqueFd> BoundaryRecords::KeepRoomForHelper(Gpu& gpu, bool may_reserve) {
  UniqueFd reserve;
  const uint64_t bytes = ContextBytes(gpu);
  ASSIGN_OR_RETURN(const Gpu::Memory memory, gpu.memory());
  if (has_reserve_ || memory.free >= bytes) return reserve;
  if (may_reserve && memory_.trim_cache) {
    const int64_t began_ns = MonotonicNanos();
    RETURN_IF_ERROR(memory_.trim_cache(bytes + GpuHeadroom(gpu)));
    budget_.Spend((MonotonicNanos() - began_ns) * 1e-9);  // Once more, for the cache to refill.
  }
  if (!may_reserve || GpuRoom(gpu) < bytes) {
    return absl::ResourceExhaustedError(absl::StrCat("it needs ", FormatBytes(bytes),
                                                     " of GPU memory, and ",
                                                     FormatBytes(memory.free), " are free"));
  }
  RETURN_IF_ERROR(ExportedMemory::Create(gpu, bytes, reserve).status());
  has_reserve_ = true;
  return reserve;
}

absl::Status BoundaryRecords::MakeSlots(Gpu& gpu, bool for_rescue, const UniqueFd& reserve) {
  RETURN_IF_ERROR(snapshots_.AwaitQueued());
  const int64_t began_ns = MonotonicNanos();
  std::vector<SharedMemory> memories;
  std::vector<int> descriptors = {-1};
  for (size_t i = 0; i < kBoundaryRecords; ++i) {
    ASSIGN_OR_RETURN(SharedMemory memory,
                     MakeSlotMemory({snapshots_.RecordSize(allocations_), false}));
    descriptors.push_back(memories.emplace_back(std::move(memory)).fd());
  }
  if (for_rescue) {
    if (!release_.valid()) release_.reset(eventfd(0, EFD_CLOEXEC));
    if (!release_.valid()) return absl::ErrnoToStatus(errno, "cannot make an eventfd");
    descriptors[0] = release_.get();
    if (reserve.valid()) descriptors.push_back(reserve.get());
    pb::FromWorker note;
    note.mutable_hold_records()->set_device_uuid(gpu.uuid());
    note.mutable_hold_records()->set_successor_fits(successor_fits_);
    link_.Note(note, descriptors);
    AwaitRescueAfterFault(release_.get());
  }
  Slots slots;
  for (SharedMemory& memory : memories) {
    slots.push_back(std::make_unique<Slot>(0, std::move(memory), nullptr));
  }
  table_ = SlotTable(std::move(slots));
  table_.TakeOver({});
  budget_.Spend((MonotonicNanos() - began_ns) * 1e-9);
  return absl::OkStatus();
}

absl::Status BoundaryRecords::Provide(Gpu& gpu, const Order& order) {
  UniqueFd reserve;
  if (order.for_rescue) {
    const int64_t began_ns = MonotonicNanos();
    RETURN_IF_ERROR(FindAllocations(gpu));
    ASSIGN_OR_RETURN(reserve, KeepRoomForHelper(gpu, order.may_reserve));
    budget_.Spend((MonotonicNanos() - began_ns) * 1e-9);
  }
  const bool fit =
      !table_.slots().empty() && table_.slots()[0]->Fits(snapshots_.RecordSize(allocations_));
  if (fit && !reserve.valid() && (release_.valid() || !order.for_rescue)) return absl::OkStatus();
  return MakeSlots(gpu, order.for_rescue || release_.valid(), reserve);
}

// Training waits for the sums. Summing beside the step measured no cheaper, and could vouch for an
// entry that the step has changed.
absl::Status BoundaryRecords::Take(Gpu& gpu, const Order& order) {
  absl::Status ready = Provide(gpu, order);
  const SnapshotSize size = snapshots_.RecordSize(allocations_);
  Slot* slot = ready.ok() ? table_.ChooseOnHost(size, /*disk_is_good=*/false) : nullptr;
  if (slot != nullptr) ready = slot->Prepare(size, &gpu, [] { return true; });
  if (!ready.ok()) {
    if (order.for_rescue)
      Say("no rescue of the trainer's own memory after a fault: ", ready.message());
    can_rescue_ = false;
    Withdraw();
    return absl::OkStatus();
  }
  if (slot == nullptr) return absl::OkStatus();

  const bool checked =
      order.may_check && (taken_ >= next_check_ || checked_version_ != tracked_.entries_version());
  ++taken_;
  if (checked) {
    checked_version_ = tracked_.entries_version();
    next_check_ = kCheckSpacing * taken_;
  }
  return snapshots_.TakeRecord(table_, *slot, order.last_checkpoint_ns, allocations_, checked)
      .status();
}

void BoundaryRecords::Withdraw() {
  if (!release_.valid()) return;
  AwaitRescueAfterFault(-1);
  release_.reset();
  has_reserve_ = false;
  pb::FromWorker note;
  note.mutable_hold_records();
  link_.Note(note);
}

}  // namespace relight
