#include "runtime/slots/slot.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/monotonic.h"
#include "base/status_macros.h"
#include "checkpoint/snapshot/slot_contents.h"
#include "checkpoint/store/lineage.h"
#include "proto/rescue.h"
#include "runtime/cuda/health.h"

namespace relight {
namespace {

constexpr uint64_t kTouchBytes =
    kHugePageBytes;  // The trainer's own mmap calls wait for each piece.
constexpr uint64_t kPinSlack = 64 << 10;
constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, from Linux 5.14 on.
constexpr int kCollapse = 25;       // MADV_COLLAPSE, from Linux 6.1 on.

void Touch(char* pages, uint64_t bytes) {
  // A huge page is quicker to touch, pin, read and let go of. One of its small ones must exist.
  if (bytes == kHugePageBytes && madvise(pages, kPageBytes, kPopulateWrite) == 0) {
    madvise(pages, bytes, kCollapse);
  }
  if (madvise(pages, bytes, kPopulateWrite) == 0) return;
  for (uint64_t at = 0; at < bytes; at += kPageBytes) {
    __atomic_fetch_add(pages + at, 0, __ATOMIC_RELAXED);
  }
}

absl::StatusOr<std::unique_ptr<ExportedMemory>> Import(const pb::Slot& slot,
                                                       absl::Span<const UniqueFd> descriptors,
                                                       Gpu* gpu) {
  if (gpu == nullptr) {
    ASSIGN_OR_RETURN(gpu, Gpu::WithUuid(slot.device_uuid()));
  }
  if (gpu->uuid() != slot.device_uuid()) return absl::NotFoundError("it is on another GPU");
  return ExportedMemory::Import(*gpu, descriptors, slot.device_bytes());
}

}  // namespace

Slot::Slot(uint64_t id, SharedMemory memory, std::shared_ptr<DeviceBuffer> buffer)
    : id_(id), memory_(std::move(memory)), buffer_(std::move(buffer)) {
  memory_.CloseDescriptor();
  // A copy, since a dying predecessor's GPU may still write here.
  const SlotHeader seen = header();
  if (!CommittedState(seen)) return;
  label_ = seen.label;
  content_ = kGood;
  ended_ticket_ = label_.ticket;
}

bool Slot::Fits(const SnapshotSize& size) const {
  if (retired_ || LayoutFor(size).end > memory_.size()) return false;
  return buffer_ == nullptr || (buffer_->bytes > 0 && size.device_bytes <= buffer_->bytes);
}

bool Slot::IsPrepared(const SnapshotSize& size, const Gpu* gpu) const {
  return touched_bytes_ > 0 && (gpu == nullptr || pin_.bytes() >= LayoutFor(size).state);
}

absl::Status Slot::Prepare(const SnapshotSize& size, Gpu* gpu, const std::function<bool()>& go_on,
                           const std::function<void(double seconds)>& pause) {
  if (IsPrepared(size, gpu)) return absl::OkStatus();
  const SlotLayout layout = LayoutFor(size);
  const uint64_t end = RoundUp(layout.end, kPageBytes);
  for (uint64_t at = touched_bytes_; at < end; at += kTouchBytes) {
    if (!go_on()) return absl::CancelledError("the run is closing");
    Touch(data() + at, std::min(kTouchBytes, end - at));
  }
  touched_bytes_ = end;
  if (gpu == nullptr) return absl::OkStatus();
  int64_t began_ns = MonotonicNanos();
  const auto between_pieces = [&] {
    if (pause) pause((MonotonicNanos() - began_ns) * 1e-9);
    began_ns = MonotonicNanos();
    return go_on();
  };
  RETURN_IF_ERROR(pin_.Cover(
      *gpu, data(), std::min<uint64_t>(memory_.size(), layout.state + kPinSlack), between_pieces));
  // Only the GPU uses the device area. The pages stay, but a dying worker has no page tables for
  // them to take down while its successor waits.
  for (uint64_t at = RoundUp(layout.device_area, kTouchBytes); at < layout.state;
       at += kTouchBytes) {
    madvise(data() + at, std::min(kTouchBytes, layout.state - at), MADV_DONTNEED);
  }
  return absl::OkStatus();
}

void Slot::Relabel(SlotHeader::Label label) {
  Unmark();
  label_ = label;
  const SlotLayout layout = LayoutFor(size());
  label_.device_area = layout.device_area;
  label_.state_offset = layout.state;
  label_.host_area = layout.host_area;
  Seal(label_);
  header() = {label_, {}, 0};
}

bool Slot::IsMarked() const {
  return __atomic_load_n(&header().commit.mark, __ATOMIC_ACQUIRE) == label_.ticket;
}

absl::Status Slot::AwaitMark(const std::function<bool()>& go_on) const {
  while (true) {
    const bool ended = ended_ticket_ == label_.ticket;
    if (IsMarked()) return absl::OkStatus();
    if (ended || !go_on()) return absl::AbortedError("the snapshot was not committed");
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

absl::Status Slot::CopyFrom(const Slot& from, Gpu& gpu) {
  const SlotHeader::Label& source = from.label();
  Relabel(source);
  SetAwaitsSave(from.AwaitsSave());

  const auto use = gpu.Use();
  CUstream stream = gpu.background_stream();
  const auto always = [] { return true; };
  RETURN_IF_ERROR(FeedToHost(
      {{data() + label_.device_area, (*from.buffer()->memory)->data(), source.device_bytes}},
      stream, always));
  std::memcpy(RecordsOf(data()), RecordsOf(from.data()), source.entries * sizeof(EntryRecord));
  std::memcpy(data() + label_.state_offset, from.data() + source.state_offset, source.state_bytes);
  std::memcpy(data() + label_.host_area, from.data() + source.host_area, source.host_bytes);
  RETURN_IF_ERROR(
      QueueWrite(gpu.kernels(), pin_.ForGpu(&header().commit.mark), label_.ticket, stream));
  AwaitIdle(stream, always);
  // The trainer's own check says more of a dead context, so the report is left to it.
  if (!IsMarked()) return absl::AbortedError("the copy to host memory was not committed");
  return absl::OkStatus();
}

void Slot::SetAwaitsSave(bool awaits) {
  __atomic_store_n(&header().awaits_save, awaits ? label_.ticket : 0, __ATOMIC_RELEASE);
}

bool Slot::AwaitsSave() const {
  return __atomic_load_n(&header().awaits_save, __ATOMIC_ACQUIRE) == label_.ticket;
}

SnapshotSize Slot::size() const {
  return {label_.entries, label_.device_bytes, label_.host_bytes, label_.state_bytes};
}

absl::StatusOr<StateView> Slot::View() const {
  char* gpu_memory = nullptr;
  std::optional<uint64_t> gpu_bytes;
  if (buffer_ != nullptr) {
    RETURN_IF_ERROR(buffer_->memory.status());
    gpu_memory = (*buffer_->memory)->data();
    gpu_bytes = buffer_->bytes;
  }
  ASSIGN_OR_RETURN(SlotContents contents, ReadSlot({data(), memory_.size()}, gpu_bytes));
  if (!SameState(contents.state.id(), state())) return absl::DataLossError("it was overwritten");
  StateView view{std::move(contents.state), {}};
  for (const SlotContents::Place& place : contents.places) {
    Region& region = view.regions.emplace_back();
    region.data = (place.in_gpu_memory ? gpu_memory : data()) + place.offset;
    region.bytes = place.bytes;
    region.on_gpu = place.in_gpu_memory;
    region.sum = place.sum;
  }
  return view;
}

std::string Slot::Name() const {
  const char* kind = buffer_ != nullptr ? "device" : "host";
  return absl::StrCat("the ", rescued() ? "rescued" : kind, " snapshot of step ", label_.step);
}

pb::FromWorker Slot::Timing(double seconds, int64_t every_steps) const {
  pb::FromWorker note;
  note.mutable_timing()->set_tier(tier());
  note.mutable_timing()->set_bytes(bytes());
  note.mutable_timing()->set_seconds(seconds);
  note.mutable_timing()->set_every_steps(every_steps);
  return note;
}

absl::StatusOr<SharedMemory> MakeSlotMemory(const SlotLayout& layout) {
  // Pages that stay untouched cost nothing.
  const uint64_t slack = (1 << 20) + (layout.end - layout.state) / 4;
  return SharedMemory::Create("relight-slot", RoundUp(layout.end + slack, kPageBytes));
}

absl::StatusOr<Slots> AdoptSlots(const google::protobuf::RepeatedPtrField<pb::Slot>& described,
                                 std::vector<UniqueFd> descriptors, Gpu* gpu) {
  Slots slots;
  std::map<uint64_t, std::shared_ptr<DeviceBuffer>> buffers;
  size_t next = 0;
  for (const pb::Slot& slot : described) {
    const size_t pieces = DescriptorCount(slot) - 1;
    if (next + pieces >= descriptors.size()) return absl::InternalError("a slot has no descriptor");
    ASSIGN_OR_RETURN(SharedMemory memory, SharedMemory::Map(std::move(descriptors[next++])));
    if (memory.size() < kRecordsOffset) return absl::InternalError("a slot is too small");
    std::shared_ptr<DeviceBuffer> buffer;
    if (pieces > 0) {
      std::shared_ptr<DeviceBuffer>& known = buffers[slot.device_buffer()];
      if (!known) {
        known = std::make_shared<DeviceBuffer>(slot.device_buffer(),
                                               Import(slot, {&descriptors[next], pieces}, gpu));
        known->rescued = IsRescued(slot);
      }
      next += pieces;
      buffer = known;
    }
    slots.push_back(std::make_unique<Slot>(slot.id(), std::move(memory), std::move(buffer)));
  }
  return slots;
}

std::vector<Slot*> NewestFirst(const Slots& slots, const pb::History& history, pb::Tier preferred) {
  std::vector<Slot*> good;
  for (const auto& slot : slots) {
    if (slot->good() && !IsAbandoned(history, slot->state())) {
      good.push_back(slot.get());
    }
  }
  std::sort(good.begin(), good.end(), [&](const Slot* a, const Slot* b) {
    if (!SameState(a->state(), b->state())) return Newer(a->state(), b->state());
    return a->tier() == preferred && b->tier() != preferred;
  });
  return good;
}

}  // namespace relight
