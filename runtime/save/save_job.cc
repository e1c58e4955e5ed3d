#include "runtime/save/save_job.h"

#include <utility>

#include "base/error.h"
#include "base/status_macros.h"
#include "runtime/save/save_task.h"

namespace relight {
namespace {

absl::Status SaveNewest(SaveTask& task) {
  RETURN_IF_ERROR(task.FindNewestOnDisk());
  absl::Status unreachable;
  for (JobSlot& slot : task.slots) {
    if (task.IsOnDisk(slot.state)) break;
    const absl::StatusOr<uint64_t> written = task.Write(slot);
    if (written.ok()) {
      task.result.set_bytes(*written);
      *task.result.mutable_written() = *task.result.mutable_newest_on_disk() = slot.state;
      break;
    }
    if (!ConcernsOneCopy(written.status())) return written.status();
    // It may be good, so the newest good state is not on disk, whatever else is.
    if (!absl::IsDataLoss(written.status())) unreachable.Update(written.status());
  }
  task.PruneIfAsked();
  return unreachable;
}

}  // namespace

pb::SaveResult RunSaveJob(const pb::SaveJob& job, std::vector<UniqueFd> descriptors) {
  SaveTask task(job, std::move(descriptors));
  const absl::Status saved = job.has_ranks() ? SaveRanks(task) : SaveNewest(task);
  task.result.set_error(std::string(saved.message()));
  return task.result;
}

}  // namespace relight
