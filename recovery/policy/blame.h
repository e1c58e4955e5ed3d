// Which rank of a job failed first. The others fail soon after, for having lost it. Pure.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "proto/control.pb.h"

namespace relight {

// What a trainer has said of itself.
struct TrainerReport {
  std::optional<pb::FromWorker::Restored> restored;
  bool finished = false;
  std::optional<pb::Fault> fault;
  std::optional<pb::FromWorker::Refusal> refusal;
  std::optional<pb::FromWorker::Leaving> leaving;
};

struct RankState {
  const TrainerReport& report;
  std::optional<int64_t> closed_ns;  // When its connection closed.
  int64_t left_ns = 0;               // As in SharedProgress.
  std::optional<int> exit_code;
  bool told_to_stop = false;
};

struct RankFailure {
  size_t index;  // In the list of ranks.
  // How long the job may live on: for that rank's last words, or for a better culprit to show.
  absl::Duration patience;
};

// Nothing while all is well. What came after `until_ns` is the supervisor's own doing.
std::optional<RankFailure> FirstFailure(const std::vector<RankState>& ranks, int64_t until_ns);

}  // namespace relight
