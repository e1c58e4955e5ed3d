// The snapshots that came with a SaveJob.
#pragma once

#include <vector>

#include "base/unique_fd.h"
#include "checkpoint/store/store.h"
#include "proto/control.pb.h"

namespace relight {

// A slot that is not mapped yet.
struct JobSlot {
  pb::Slot described;
  pb::StateId state;
  std::vector<UniqueFd> descriptors;
};

// Those that are committed and not abandoned. Of two with one state, the host's comes first.
std::vector<JobSlot> NewestJobSlotsFirst(const pb::SaveJob& job, std::vector<UniqueFd> descriptors);

// Uses the slot up, and gives its size. An error that concerns one copy is the snapshot's own: it
// is noted in `result`, and is DataLoss unless the snapshot may be good but is out of reach.
absl::StatusOr<uint64_t> WriteJobSlot(Store& store, const pb::SaveJob& job, JobSlot& slot,
                                      pb::SaveResult& result);

// Sets `result.newest_on_disk`, if there is one.
absl::Status FindNewestOnDisk(Store& store, const pb::SaveJob& job, pb::SaveResult& result);
bool IsOnDisk(const pb::StateId& state, const pb::SaveResult& result);

void PruneIfAsked(Store& store, const pb::SaveJob& job, pb::SaveResult& result);

}  // namespace relight
