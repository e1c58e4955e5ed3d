// The step boundaries at which the ranks vote. Only there do they take snapshots, save or stop.
#pragma once

#include <cstdint>

#include "proto/options.pb.h"
#include "runtime/ranks/group.h"

namespace relight {

// What one rank reports and asks for, or the outcome for all of them.
struct RankVote {
  enum Snapshot { kNone, kComing, kCommitted };

  Snapshot latest = kNone;  // That of the latest turn. For all: the worst.
  int64_t snapshot_every = 1;
  bool disk_free = true;  // For all: on every rank.
  // For all: on any rank.
  bool wants_checkpoint = false;
  bool needs_checkpoint = false;  // Of this very state.
  bool wants_host_copy = false;
  int stop_signal = 0;

  bool snapshot_turn = false;  // Only in the outcome.
};

// All ranks find the same steps due, since each vote fixes the next. For the training thread.
class Consensus {
 public:
  Consensus(const Group& group, const pb::Options& options, int64_t first_step);

  bool Due(int64_t step) const { return step >= next_step_; }
  // Waits for the other ranks, and fixes the next vote. An error if they are at other steps.
  absl::StatusOr<RankVote> Agree(int64_t step, bool finishing, const RankVote& own);

 private:
  int64_t TurnAfter(int64_t step, int64_t every) const;
  int64_t Deadline(int64_t step, int64_t steps_since, double step_seconds) const;

  const Group& group_;
  const pb::Options& options_;
  int64_t next_step_;
  int64_t last_turn_;
  int64_t last_step_;
  int64_t last_ns_ = 0;
  int64_t longest_gap_;  // It grows slowly, since a host that runs ahead makes steps look short.
  int64_t own_wait_ns_ = 0;
  int64_t latency_ns_ = 0;  // The least wait of any rank, which holds no time spent on stragglers.
};

}  // namespace relight
