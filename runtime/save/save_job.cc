#include "runtime/save/save_job.h"

#include <utility>

#include "base/error.h"
#include "base/status_macros.h"
#include "runtime/save/job_slots.h"
#include "runtime/save/ranks.h"

namespace relight {
namespace {

absl::Status SaveNewest(const pb::SaveJob& job, std::vector<JobSlot> slots,
                        pb::SaveResult& result) {
  Store store(RealFileSystem(), job.options().dir(), job.options().mirror());
  RETURN_IF_ERROR(FindNewestOnDisk(store, job, result));
  absl::Status unreachable;
  for (JobSlot& slot : slots) {
    if (IsOnDisk(slot.state, result)) break;
    const absl::StatusOr<uint64_t> written = WriteJobSlot(store, job, slot, result);
    if (written.ok()) {
      result.set_bytes(*written);
      *result.mutable_written() = *result.mutable_newest_on_disk() = slot.state;
      break;
    }
    if (!ConcernsOneCopy(written.status())) return written.status();
    // It may be good, so the newest good state is not on disk, whatever else is.
    if (!absl::IsDataLoss(written.status())) unreachable.Update(written.status());
  }
  PruneIfAsked(store, job, result);
  return unreachable;
}

}  // namespace

pb::SaveResult RunSaveJob(const pb::SaveJob& job, std::vector<UniqueFd> descriptors) {
  pb::SaveResult result;
  std::vector<JobSlot> slots = NewestJobSlotsFirst(job, std::move(descriptors));
  const absl::Status saved = job.has_ranks() ? SaveRanks(job, std::move(slots), result)
                                             : SaveNewest(job, std::move(slots), result);
  result.set_error(std::string(saved.message()));
  return result;
}

}  // namespace relight
