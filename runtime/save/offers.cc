#include "runtime/save/offers.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"
#include "runtime/tiers/descent.h"

namespace relight {
namespace {

absl::StatusOr<uint64_t> Write(Store& store, const pb::SaveJob& job, Offer& offer) {
  google::protobuf::RepeatedPtrField<pb::Slot> described;
  *described.Add() = offer.slot;
  ASSIGN_OR_RETURN(const Slots slots, AdoptSlots(described, std::move(offer.descriptors), nullptr));
  const Slot& slot = *slots[0];
  RETURN_IF_ERROR(WriteCheckpoint(store, job.history(), slot));
  offer.state = slot.state();
  return slot.label().device_bytes + slot.label().host_bytes;
}

}  // namespace

std::vector<Offer> NewestOffersFirst(const pb::SaveJob& job, std::vector<UniqueFd> descriptors) {
  std::vector<Offer> offers;
  size_t next = 0;
  for (const pb::Slot& slot : job.slots()) {
    Offer offer{slot, {}, {}};
    for (int i = 0; i < (slot.device_bytes() != 0 ? 2 : 1) && next < descriptors.size(); ++i) {
      offer.descriptors.push_back(std::move(descriptors[next++]));
    }
    if (offer.descriptors.empty()) break;
    const std::optional<pb::StateId> state =
        CommittedState(ReadSlotHeader(offer.descriptors[0].get()));
    offer.state = state.value_or(pb::StateId());
    if (state && !IsAbandoned(job.history(), *state)) offers.push_back(std::move(offer));
  }
  std::sort(offers.begin(), offers.end(), [](const Offer& a, const Offer& b) {
    if (!SameState(a.state, b.state)) return Newer(a.state, b.state);
    return a.slot.device_bytes() < b.slot.device_bytes();
  });
  return offers;
}

absl::StatusOr<uint64_t> WriteOffer(Store& store, const pb::SaveJob& job, Offer& offer,
                                    pb::SaveResult& result) {
  absl::StatusOr<uint64_t> written = Write(store, job, offer);
  if (!ConcernsOneCopy(written.status())) return written;
  const std::string why =
      absl::StrCat(job.has_ranks() ? absl::StrCat("rank ", offer.slot.rank(), "'s ") : "the ",
                   offer.slot.device_bytes() != 0 ? "device" : "host", " snapshot of step ",
                   offer.state.step(), ": ", written.status().message());
  result.add_warnings(absl::StrCat("passed over ", why));
  if (!absl::IsDataLoss(written.status()))
    return absl::UnavailableError(absl::StrCat("cannot read ", why));
  result.add_damaged_slots(offer.slot.id());
  return written;
}

absl::Status FindNewestOnDisk(Store& store, const pb::SaveJob& job, pb::SaveResult& result) {
  ASSIGN_OR_RETURN(const std::optional<pb::StateId> newest, store.Newest(job.history()));
  if (newest) *result.mutable_newest_on_disk() = *newest;
  return absl::OkStatus();
}

bool IsOnDisk(const pb::StateId& state, const pb::SaveResult& result) {
  return result.has_newest_on_disk() && !Newer(state, result.newest_on_disk());
}

void PruneIfAsked(Store& store, const pb::SaveJob& job, pb::SaveResult& result) {
  if (!job.prune() || !result.has_newest_on_disk() || !result.damaged_slots().empty()) return;
  const absl::Status pruned = store.Prune(job.options(), job.history());
  if (!pruned.ok()) {
    result.add_warnings(absl::StrCat("could not remove old checkpoints: ", pruned.message()));
  }
}

}  // namespace relight
