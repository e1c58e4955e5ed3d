#include "runtime/slots/slot_table.h"

#include "absl/algorithm/container.h"
#include "checkpoint/store/lineage.h"

namespace relight {
namespace {

int64_t TakenAt(const Slot* slot) { return slot == nullptr ? 0 : slot->label().taken_ns; }

bool ShareMemory(const Slot& a, const Slot& b) {
  return &a == &b || (a.buffer() != nullptr && a.buffer() == b.buffer());
}

bool HasSnapshot(const Slot& slot) { return slot.good() || slot.content() == Slot::kQueued; }
bool IsGoodOnHost(const Slot& slot) { return slot.good() && slot.tier() == pb::HOST; }

// A snapshot that has lost its mark, or that this process cannot map, can never be saved.
bool AwaitsSave(const Slot& slot) {
  return HasSnapshot(slot) && slot.AwaitsSave() && slot.Fits(slot.size()) &&
         (slot.content() == Slot::kQueued || slot.IsMarked());
}

}  // namespace

void SlotTable::TakeOver(const std::vector<Slot*>& unwanted) {
  writable_ = true;
  for (const auto& slot : slots_) {
    const bool intact = Occupant(*slot) == slot.get() && slot->IsMarked();
    if (!intact || absl::c_linear_search(unwanted, slot.get())) Discard(*slot);
  }
}

std::unique_ptr<Slot> SlotTable::Remove(const Slot& slot) {
  if (IsNeeded(slot)) return nullptr;
  const auto place = absl::c_find_if(slots_, [&](const auto& kept) { return kept.get() == &slot; });
  std::unique_ptr<Slot> removed = std::move(*place);
  slots_.erase(place);
  return removed;
}

SlotLease SlotTable::Lease(Slot* slot) {
  if (slot != nullptr) ++slot->leases_;
  return SlotLease(slot);
}

void SlotTable::End(Slot& slot, bool committed) {
  for (const auto& other : slots_) {
    if (other->good() && ShareMemory(*other, slot)) other->content_ = Slot::kEmpty;
  }
  slot.content_ = committed ? Slot::kGood : Slot::kEmpty;
  slot.ended_ticket_ = slot.label().ticket;
}

void SlotTable::Discard(Slot& slot) {
  slot.Unmark();
  if (slot.good()) slot.content_ = Slot::kEmpty;
}

void SlotTable::DiscardIf(Filter unwanted) {
  for (const auto& slot : slots_) {
    if (writable_ && slot->good() && unwanted(*slot)) Discard(*slot);
  }
}

Slot* SlotTable::ChooseOnDevice(const SnapshotSize& size, bool disk_is_good) const {
  const bool backed = disk_is_good || Count(IsGoodOnHost) > 0;
  Slot* best = nullptr;
  for (const auto& slot : slots_) {
    if (slot->tier() != pb::DEVICE || !slot->Fits(size) || IsNeeded(*slot)) continue;
    const auto beside = [&](const Slot& other) { return ShareMemory(other, *slot); };
    const Slot* occupant = Occupant(*slot);
    const Slot* elsewhere =
        Latest([&](const Slot& other) { return other.tier() == pb::DEVICE && !beside(other); });
    // The GPU overwrites a buffer only after what is queued before has committed.
    if (occupant != nullptr && elsewhere == nullptr && !backed) continue;
    // The host overwrites a slot's own memory at once, so it takes an empty one if the buffer has
    // several, and otherwise waits until nothing is queued.
    if (HasSnapshot(*slot) && (Count(beside) > 1 || !Latest(pb::DEVICE)->good())) continue;
    if (best == nullptr || TakenAt(occupant) < TakenAt(Occupant(*best))) best = slot.get();
  }
  return writable_ ? best : nullptr;
}

Slot* SlotTable::ChooseOnHost(const SnapshotSize& size, bool disk_is_good) const {
  if (!writable_) return nullptr;
  const Slot* newest = Latest(IsGoodOnHost);
  Slot* oldest = nullptr;
  bool one_is_coming = false;
  for (const auto& slot : slots_) {
    if (slot->tier() != pb::HOST || !slot->Fits(size)) continue;
    one_is_coming |= !slot->good();
    if (IsNeeded(*slot)) continue;
    if (slot->content() == Slot::kEmpty) return slot.get();
    if (!slot->good()) continue;
    if (oldest == nullptr || oldest == newest || TakenAt(slot.get()) < TakenAt(oldest)) {
      oldest = slot.get();
    }
  }
  const bool may_lose_newest = !one_is_coming && (disk_is_good || Count(IsGoodOnHost) > 1);
  return oldest != newest || may_lose_newest ? oldest : nullptr;
}

Slot* SlotTable::NextToSave(Filter wanted) const {
  Slot* next = nullptr;
  for (const auto& slot : slots_) {
    if (!writable_ || !AwaitsSave(*slot) || !wanted(*slot)) continue;
    // Of two copies of one state, the host's needs no GPU.
    if (next == nullptr || Newer(next->state(), slot->state()) ||
        (SameState(next->state(), slot->state()) && slot->tier() == pb::HOST)) {
      next = slot.get();
    }
  }
  return next;
}

bool SlotTable::IsOutgrown(const Slot& slot, const SnapshotSize& size) const {
  if (slot.Fits(size) || IsNeeded(slot)) return false;
  const Slot* occupant = Occupant(slot);
  return occupant == nullptr ||
         TakenAt(Latest([](const Slot& other) { return other.good(); })) > TakenAt(occupant);
}

bool SlotTable::IsNeeded(const Slot& slot) const {
  return absl::c_any_of(slots_, [&](const auto& other) {
    return ShareMemory(*other, slot) && (other->leased() || AwaitsSave(*other));
  });
}

Slot* SlotTable::Latest(Filter wanted) const {
  Slot* latest = nullptr;
  for (const auto& slot : slots_) {
    if (!HasSnapshot(*slot) || !wanted(*slot)) continue;
    if (latest == nullptr || TakenAt(slot.get()) > TakenAt(latest)) latest = slot.get();
  }
  return latest;
}

Slot* SlotTable::Latest(pb::Tier tier) const {
  return Latest([&](const Slot& slot) { return slot.tier() == tier; });
}

Slot* SlotTable::Occupant(const Slot& slot) const {
  return Latest([&](const Slot& other) { return ShareMemory(other, slot); });
}

int SlotTable::Count(Filter wanted) const {
  return absl::c_count_if(slots_, [&](const auto& slot) { return wanted(*slot); });
}

std::vector<Slot*> SlotTable::Select(Filter wanted) const {
  std::vector<Slot*> selected;
  for (const auto& slot : slots_) {
    if (wanted(*slot)) selected.push_back(slot.get());
  }
  return selected;
}

}  // namespace relight
