#include "runtime/save/save_task.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"
#include "proto/rescue.h"
#include "runtime/save/write_checkpoint.h"
#include "runtime/slots/slot.h"

namespace relight {
namespace {

absl::StatusOr<uint64_t> MapAndWrite(Store& store, const pb::History& history, JobSlot& slot) {
  google::protobuf::RepeatedPtrField<pb::Slot> described;
  *described.Add() = slot.described;
  ASSIGN_OR_RETURN(const Slots mapped, AdoptSlots(described, std::move(slot.descriptors), nullptr));
  ASSIGN_OR_RETURN(StateView view, mapped[0]->View());
  RETURN_IF_ERROR(WriteCheckpoint(store, history, std::move(view), mapped[0]->gpu()));
  slot.state = mapped[0]->state();
  return mapped[0]->bytes();
}

}  // namespace

SaveTask::SaveTask(const pb::SaveJob& asked, std::vector<UniqueFd> descriptors)
    : job(asked),
      store(RealFileSystem(), job.options().dir(), job.has_ranks() ? "" : job.options().mirror()) {
  size_t next = 0;
  for (const pb::Slot& described : job.slots()) {
    JobSlot slot{described, {}, {}};
    for (size_t i = 0; i < DescriptorCount(described) && next < descriptors.size(); ++i) {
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
}

absl::StatusOr<uint64_t> SaveTask::Write(JobSlot& slot) {
  absl::StatusOr<uint64_t> written = MapAndWrite(store, job.history(), slot);
  if (!ConcernsOneCopy(written.status())) return written;
  const std::string why =
      absl::StrCat(job.has_ranks() ? absl::StrCat("rank ", slot.described.rank(), "'s ") : "the ",
                   slot.described.device_bytes() != 0 ? "device" : "host", " snapshot of step ",
                   slot.state.step(), ": ", written.status().message());
  result.add_warnings(absl::StrCat("passed over ", why));
  if (!absl::IsDataLoss(written.status())) return absl::UnavailableError("cannot read " + why);
  result.add_damaged_slots(slot.described.id());
  return written;
}

absl::Status SaveTask::FindNewestOnDisk() {
  ASSIGN_OR_RETURN(const std::optional<pb::StateId> newest, store.Newest(job.history()));
  if (newest) *result.mutable_newest_on_disk() = *newest;
  return absl::OkStatus();
}

bool SaveTask::IsOnDisk(const pb::StateId& state) const {
  return result.has_newest_on_disk() && !Newer(state, result.newest_on_disk());
}

void SaveTask::PruneIfAsked() {
  if (!job.prune() || !result.has_newest_on_disk() || !result.damaged_slots().empty()) return;
  const absl::Status pruned = store.Prune(job.options(), job.history());
  if (!pruned.ok()) {
    result.add_warnings(absl::StrCat("could not remove old checkpoints: ", pruned.message()));
  }
}

}  // namespace relight
