#include "recovery/storage/rescuer.h"

#include <fcntl.h>
#include <sys/eventfd.h>

#include <optional>
#include <utility>

#include "checkpoint/store/lineage.h"
#include "proto/rescue.h"

namespace relight {

void Rescuer::Hold(const pb::FromWorker::HoldRecords& records, std::vector<UniqueFd> descriptors) {
  if (descriptors.size() <= kBoundaryRecords) return Forget();
  records_ = records;
  descriptors_ = std::move(descriptors);
  if (descriptors_.size() > 1 + kBoundaryRecords) reserve_ = std::move(descriptors_.back());
  descriptors_.resize(1 + kBoundaryRecords);
  fcntl(descriptors_[0].get(), F_SETFL, O_NONBLOCK);
}

void Rescuer::Forget() {
  if (!descriptors_.empty()) eventfd_write(descriptors_[0].get(), 1);
  descriptors_.clear();
  reserve_.reset();
}

void Rescuer::Start(const pb::Fault& fault) {
  if (descriptors_.empty() || running()) return;
  if (!AllowsRescue(fault.kind()) || !run_.ownership().ok() || slots_.Rescued()) return Forget();
  reserve_.reset();

  pb::HelperRequest request;
  pb::RescueJob& job = *request.mutable_rescue();
  *job.mutable_options() = run_.options();
  *job.mutable_history() = run_.history();
  *job.mutable_records() = records_;
  std::optional<pb::StateId> newest = saver_.on_disk();
  const auto held = slots_.Committed(run_.history());
  for (const auto& [id, state] : held) {
    if (!newest || Newer(state, *newest)) newest = state;
  }
  if (newest) *job.mutable_newest_held() = *newest;
  // A snapshot would be restored in its place, and might be saved meanwhile.
  job.set_may_write(held.empty() && !saver_.busy());

  std::vector<int> descriptors;
  descriptors.reserve(descriptors_.size());
  for (const UniqueFd& descriptor : descriptors_) descriptors.push_back(descriptor.get());
  helper_.Start(request, descriptors, saver_.time_limit(),
                [this](const pb::HelperReply& reply) { Finish(reply); });
}

void Rescuer::Finish(const pb::HelperReply& reply) {
  Forget();
  const pb::RescueResult& result = reply.rescued();
  std::string why_not = reply.error() + result.why_not();
  if (result.has_slot()) {
    pb::Slot slot = result.slot();
    slot.set_id(++rescued_);
    slot.set_device_buffer(slot.id());
    why_not = slots_.Hold(slot, /*rank=*/0, helper_.TakeDescriptors()).message();
  } else if (result.has_written()) {
    console_.Say("rescued the state of step ", result.written().step(), " into a checkpoint");
    saver_.NoteOnDisk(result.written());
    saver_.Commit();
  }
  if (!why_not.empty()) console_.Say("the worker's own memory cannot be rescued: ", why_not);
}

}  // namespace relight
