#include "runtime/save_job.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/store.h"
#include "runtime/tiers/descent.h"

namespace relight {
namespace {

// A slot that is not mapped yet.
struct Offer {
  pb::Slot slot;
  pb::StateId state;
  std::vector<UniqueFd> descriptors;
};

std::vector<Offer> NewestFirst(const pb::SaveJob& job, std::vector<UniqueFd> descriptors) {
  std::vector<Offer> offers;
  size_t next = 0;
  for (const pb::Slot& slot : job.slots()) {
    Offer offer{slot, {}, {}};
    for (int i = 0; i < (slot.device_bytes() != 0 ? 2 : 1) && next < descriptors.size(); ++i) {
      offer.descriptors.push_back(std::move(descriptors[next++]));
    }
    if (offer.descriptors.empty()) break;
    const std::optional<pb::StateId> state = CommittedState(offer.descriptors[0].get());
    offer.state = state.value_or(pb::StateId());
    if (state && !IsAbandoned(job.history(), *state)) offers.push_back(std::move(offer));
  }
  std::sort(offers.begin(), offers.end(), [](const Offer& a, const Offer& b) {
    if (!SameState(a.state, b.state)) return Newer(a.state, b.state);
    return a.slot.device_bytes() < b.slot.device_bytes();
  });
  return offers;
}

absl::Status Write(Store& store, const pb::SaveJob& job, Offer& offer, pb::SaveResult& result) {
  google::protobuf::RepeatedPtrField<pb::Slot> described;
  *described.Add() = offer.slot;
  ASSIGN_OR_RETURN(const Slots slots, AdoptSlots(described, std::move(offer.descriptors), nullptr));
  const Slot& slot = *slots[0];
  RETURN_IF_ERROR(
      WriteCheckpoint(store, job.history(), slot, Printable(absl::StrJoin(job.command(), " "))));
  result.set_bytes(slot.label().device_bytes + slot.label().host_bytes);
  *result.mutable_written() = *result.mutable_newest_on_disk() = slot.state();
  return absl::OkStatus();
}

absl::Status Save(const pb::SaveJob& job, std::vector<UniqueFd> descriptors,
                  pb::SaveResult& result) {
  Store store(RealFileSystem(), job.options().dir());
  ASSIGN_OR_RETURN(const Listing listing, store.List(job.history()));
  for (const Candidate& candidate : listing.candidates) {
    if (!candidate.problem.ok()) continue;
    *result.mutable_newest_on_disk() = candidate.id;
    break;
  }

  absl::Status unreachable;
  for (Offer& offer : NewestFirst(job, std::move(descriptors))) {
    if (result.has_newest_on_disk() && !Newer(offer.state, result.newest_on_disk())) break;
    const absl::Status written = Write(store, job, offer, result);
    if (written.ok()) break;
    if (ExitCodeOf(written, 0) != 0) return written;
    const std::string why =
        absl::StrCat("the ", offer.slot.device_bytes() != 0 ? "device" : "host",
                     " snapshot of step ", offer.state.step(), ": ", written.message());
    result.add_warnings(absl::StrCat("passed over ", why));
    if (absl::IsDataLoss(written)) {
      result.add_damaged_slots(offer.slot.id());
    } else {
      // It may be good, so the newest good state is not on disk, whatever else is.
      unreachable.Update(absl::UnavailableError(absl::StrCat("cannot read ", why)));
    }
  }

  if (job.prune() && result.has_newest_on_disk() && result.damaged_slots().empty()) {
    const absl::Status pruned = store.Prune(job.options(), job.history(), result.newest_on_disk());
    if (!pruned.ok()) {
      result.add_warnings(absl::StrCat("could not remove old checkpoints: ", pruned.message()));
    }
  }
  return unreachable;
}

}  // namespace

pb::SaveResult RunSaveJob(const pb::SaveJob& job, std::vector<UniqueFd> descriptors) {
  pb::SaveResult result;
  result.set_error(std::string(Save(job, std::move(descriptors), result).message()));
  return result;
}

}  // namespace relight
