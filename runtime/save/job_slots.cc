#include "runtime/save/job_slots.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"
#include "runtime/save/write_checkpoint.h"
#include "runtime/slots/slot.h"

namespace relight {
namespace {

absl::StatusOr<uint64_t> Write(Store& store, const pb::SaveJob& job, JobSlot& slot) {
  google::protobuf::RepeatedPtrField<pb::Slot> described;
  *described.Add() = slot.described;
  ASSIGN_OR_RETURN(const Slots mapped, AdoptSlots(described, std::move(slot.descriptors), nullptr));
  const Slot& snapshot = *mapped[0];
  ASSIGN_OR_RETURN(StateView view, snapshot.View());
  RETURN_IF_ERROR(WriteCheckpoint(store, job.history(), std::move(view), snapshot.gpu()));
  slot.state = snapshot.state();
  return snapshot.bytes();
}

}  // namespace

std::vector<JobSlot> NewestJobSlotsFirst(const pb::SaveJob& job,
                                         std::vector<UniqueFd> descriptors) {
  std::vector<JobSlot> slots;
  size_t next = 0;
  for (const pb::Slot& described : job.slots()) {
    JobSlot slot{described, {}, {}};
    for (int i = 0; i < (described.device_bytes() != 0 ? 2 : 1) && next < descriptors.size(); ++i) {
      slot.descriptors.push_back(std::move(descriptors[next++]));
    }
    if (slot.descriptors.empty()) break;
    const std::optional<pb::StateId> state =
        CommittedState(ReadSlotHeader(slot.descriptors[0].get()));
    slot.state = state.value_or(pb::StateId());
    if (state && !IsAbandoned(job.history(), *state)) slots.push_back(std::move(slot));
  }
  std::sort(slots.begin(), slots.end(), [](const JobSlot& a, const JobSlot& b) {
    if (!SameState(a.state, b.state)) return Newer(a.state, b.state);
    return a.described.device_bytes() < b.described.device_bytes();
  });
  return slots;
}

absl::StatusOr<uint64_t> WriteJobSlot(Store& store, const pb::SaveJob& job, JobSlot& slot,
                                      pb::SaveResult& result) {
  absl::StatusOr<uint64_t> written = Write(store, job, slot);
  if (!ConcernsOneCopy(written.status())) return written;
  const std::string why =
      absl::StrCat(job.has_ranks() ? absl::StrCat("rank ", slot.described.rank(), "'s ") : "the ",
                   slot.described.device_bytes() != 0 ? "device" : "host", " snapshot of step ",
                   slot.state.step(), ": ", written.status().message());
  result.add_warnings(absl::StrCat("passed over ", why));
  if (!absl::IsDataLoss(written.status()))
    return absl::UnavailableError(absl::StrCat("cannot read ", why));
  result.add_damaged_slots(slot.described.id());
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
