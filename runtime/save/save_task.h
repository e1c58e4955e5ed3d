// What the saves of one rank and of several have in common.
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

// One SaveJob with its slots and its result so far. For the helper's only thread.
struct SaveTask {
  SaveTask(const pb::SaveJob& asked, std::vector<UniqueFd> descriptors);

  // Uses the slot up, and gives its size. An error that concerns one copy is the snapshot's own: it
  // is noted in `result`, and is DataLoss unless the snapshot may be good but is out of reach.
  absl::StatusOr<uint64_t> Write(JobSlot& slot);
  // Sets `result.newest_on_disk`, if there is one.
  absl::Status FindNewestOnDisk();
  bool IsOnDisk(const pb::StateId& state) const;
  void PruneIfAsked();

  const pb::SaveJob& job;
  Store store;
  // Those that are committed and not abandoned: newest first, and then the host's first.
  std::vector<JobSlot> slots;
  pb::SaveResult result;
};

// Writes this machine's parts and, on the first machine, commits what is complete. Only a flush
// waits for the other machines.
absl::Status SaveRanks(SaveTask& task);

}  // namespace relight
