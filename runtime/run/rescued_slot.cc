#include "runtime/run/rescued_slot.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "base/status_macros.h"

namespace relight {

void RescuedSlot::Find(const Slots& slots) {
  for (const auto& slot : slots) {
    if (slot->rescued()) slot_ = slot.get();
  }
}

void RescuedSlot::TakeOutOf(Slots& slots) {
  const auto place = absl::c_find_if(slots, [&](const auto& slot) { return slot.get() == slot_; });
  if (place == slots.end()) return;
  owned_ = std::move(*place);
  slots.erase(place);
}

absl::Status RescuedSlot::Claim() {
  if (slot_ == nullptr || std::exchange(claimed_, true)) return absl::OkStatus();
  pb::FromWorker request;
  request.set_take_slot(slot_->id());
  return link_.Request(request, nullptr).status();
}

absl::Status RescuedSlot::Free() {
  if (slot_ == nullptr || std::exchange(freed_, true)) return absl::OkStatus();
  RETURN_IF_ERROR(Claim());
  if (!slot_->buffer()->memory.ok()) return absl::OkStatus();
  ExportedMemory& memory = **slot_->buffer()->memory;
  for (size_t piece = 0; piece * memory.piece_bytes() < memory.size(); ++piece)
    memory.Release(piece);
  return absl::OkStatus();
}

}  // namespace relight
