#include "recovery/supervisor/slots.h"

#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checkpoint/snapshot/slot_header.h"
#include "checkpoint/store/lineage.h"

namespace relight {
namespace {

constexpr size_t kMaxSlots = 32;  // Their descriptors must fit in one message.
constexpr size_t kMaxUuidBytes = 64;

}  // namespace

absl::Status Slots::Hold(const pb::Slot& slot, std::vector<UniqueFd> descriptors) {
  if (slot.id() == 0 || (slot.tier() != pb::DEVICE && slot.tier() != pb::HOST) ||
      descriptors.size() != (slot.device_bytes() > 0 ? 2 : 1) ||
      slot.device_uuid().size() > kMaxUuidBytes) {
    return absl::InvalidArgumentError("the worker's description of it makes no sense");
  }
  if (held_.size() == kMaxSlots && held_.count(slot.id()) == 0) {
    return absl::ResourceExhaustedError(absl::StrCat(kMaxSlots, " are held already"));
  }
  held_[slot.id()] = {slot, std::move(descriptors)};
  return absl::OkStatus();
}

void Slots::DropTier(pb::Tier tier) {
  for (auto it = held_.begin(); it != held_.end();) {
    it = it->second.slot.tier() == tier ? held_.erase(it) : std::next(it);
  }
}

std::vector<uint64_t> Slots::All() const {
  std::vector<uint64_t> ids;
  ids.reserve(held_.size());
  for (const auto& [id, held] : held_) ids.push_back(id);
  return ids;
}

std::map<uint64_t, pb::StateId> Slots::Committed(const pb::History& history) const {
  std::map<uint64_t, pb::StateId> states;
  for (const auto& [id, held] : held_) {
    const std::optional<pb::StateId> state = CommittedState(held.descriptors[0].get());
    if (state && !IsAbandoned(history, *state)) states[id] = *state;
  }
  return states;
}

std::vector<int> Slots::Describe(const std::vector<uint64_t>& ids,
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
