#include "recovery/storage/held_slots.h"

#include <iterator>
#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/monotonic.h"
#include "checkpoint/snapshot/slot_header.h"
#include "checkpoint/store/lineage.h"
#include "proto/rescue.h"

namespace relight {
namespace {

constexpr size_t kMaxSlots = 32;  // Of one rank. Their descriptors must fit in one message.
constexpr size_t kMaxUuidBytes = 64;

std::optional<pb::StateId> UsableState(const SlotHeader& header, const pb::History& history) {
  const std::optional<pb::StateId> state = CommittedState(header);
  return state && !IsAbandoned(history, *state) ? state : std::nullopt;
}

}  // namespace

absl::Status HeldSlots::Hold(const pb::Slot& slot, int rank, std::vector<UniqueFd> descriptors) {
  if (slot.id() == 0 || (slot.tier() != pb::DEVICE && slot.tier() != pb::HOST) ||
      descriptors.size() != DescriptorCount(slot) || slot.device_uuid().size() > kMaxUuidBytes) {
    return absl::InvalidArgumentError("the worker's description of it makes no sense");
  }
  if (Of(rank).size() == kMaxSlots && held_.count(slot.id()) == 0) {
    return absl::ResourceExhaustedError(absl::StrCat(kMaxSlots, " are held already"));
  }
  held_[slot.id()] = {slot, std::move(descriptors)};
  held_[slot.id()].slot.set_rank(rank);
  return absl::OkStatus();
}

void HeldSlots::DropTier(pb::Tier tier) {
  for (auto it = held_.begin(); it != held_.end();) {
    it = it->second.slot.tier() == tier ? held_.erase(it) : std::next(it);
  }
}

std::optional<uint64_t> HeldSlots::Rescued() const {
  for (const auto& [id, held] : held_) {
    if (IsRescued(held.slot)) return id;
  }
  return std::nullopt;
}

void HeldSlots::KeepRanks(const std::vector<int>& ranks) {
  for (auto it = held_.begin(); it != held_.end();) {
    it = absl::c_linear_search(ranks, it->second.slot.rank()) ? std::next(it) : held_.erase(it);
  }
}

std::vector<uint64_t> HeldSlots::Of(int rank) const {
  std::vector<uint64_t> ids;
  for (const auto& [id, held] : held_) {
    if (held.slot.rank() == rank) ids.push_back(id);
  }
  return ids;
}

std::map<uint64_t, pb::StateId> HeldSlots::Committed(const pb::History& history) const {
  std::map<uint64_t, pb::StateId> states;
  for (const auto& [id, held] : held_) {
    const SlotHeader header = ReadSlotHeader(held.descriptors[0].get());
    if (const auto state = UsableState(header, history)) states[id] = *state;
  }
  return states;
}

bool HeldSlots::AwaitsSave(uint64_t id) const {
  const SlotHeader header = ReadSlotHeader(held_.at(id).descriptors[0].get());
  return header.awaits_save == header.label.ticket;
}

void HeldSlots::DescribeNewest(const pb::History& history, pb::Event::Progress& into) const {
  std::map<pb::Tier, SlotHeader::Label> newest;
  for (const auto& [id, held] : held_) {
    const SlotHeader header = ReadSlotHeader(held.descriptors[0].get());
    if (!UsableState(header, history)) continue;
    SlotHeader::Label& label = newest.try_emplace(held.slot.tier(), header.label).first->second;
    if (header.label.taken_ns > label.taken_ns) label = header.label;
  }
  for (const auto& [tier, label] : newest) {
    pb::Event::Progress::Snapshot& snapshot = *into.add_snapshots();
    snapshot.set_tier(tier);
    snapshot.set_step(label.step);
    snapshot.set_age_ms((MonotonicNanos() - label.taken_ns) / 1'000'000);
  }
}

std::vector<int> HeldSlots::Describe(const std::vector<uint64_t>& ids,
                                     google::protobuf::RepeatedPtrField<pb::Slot>& into) const {
  std::vector<int> descriptors;
  for (const uint64_t id : ids) {
    const auto found = held_.find(id);
    if (found == held_.end()) continue;
    *into.Add() = found->second.slot;
    for (const UniqueFd& descriptor : found->second.descriptors) {
      descriptors.push_back(descriptor.get());
    }
  }
  return descriptors;
}

}  // namespace relight
