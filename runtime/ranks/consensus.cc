#include "runtime/ranks/consensus.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/monotonic.h"

namespace relight {
namespace {

constexpr int64_t kLeastGap = 2;
constexpr double kMostSecondsApart = 1;  // It bounds how long a stop signal waits.
constexpr double kShareOfBudget = 0.2;
constexpr double kMostSteps = 1e12;

int64_t NextMultiple(int64_t step, int64_t of) { return (step / of + 1) * of; }

int64_t StepsIn(double seconds, double step_seconds) {
  return step_seconds > 0 ? static_cast<int64_t>(std::min(seconds / step_seconds, kMostSteps)) : 0;
}

}  // namespace

Consensus::Consensus(const Group& group, const pb::Options& options, int64_t first_step)
    : group_(group),
      options_(options),
      next_step_(first_step),
      last_turn_(first_step),
      last_step_(first_step),
      longest_gap_(kLeastGap) {}

int64_t Consensus::TurnAfter(int64_t step, int64_t every) const {
  return options_.snapshot_every() > 0 ? NextMultiple(step, options_.snapshot_every())
                                       : step + every;
}

int64_t Consensus::Deadline(int64_t step, int64_t steps_since, double step_seconds) const {
  const int64_t gap = steps_since > 0 ? StepsIn(kMostSecondsApart, step_seconds) : 0;
  int64_t deadline = step + std::clamp(gap, kLeastGap, longest_gap_);
  for (const int64_t every : {options_.checkpoint_every(), options_.keep_every()}) {
    if (every > 0) deadline = std::min(deadline, NextMultiple(step, every));
  }
  if (options_.stop_at_step() > step) deadline = std::min(deadline, options_.stop_at_step());
  return deadline;
}

absl::StatusOr<RankVote> Consensus::Agree(int64_t step, bool finishing, const RankVote& own) {
  const int64_t arrived_ns = MonotonicNanos();
  const int64_t steps_since = step - last_step_;
  const double step_seconds =
      steps_since > 0 && last_ns_ != 0 ? (arrived_ns - last_ns_) * 1e-9 / steps_since : 0;
  const double budget = options_.overhead_percent() / 100 * kShareOfBudget;
  const int64_t every =
      std::max({kLeastGap, own.snapshot_every, StepsIn(latency_ns_ * 1e-9 / budget, step_seconds)});
  longest_gap_ = std::max(longest_gap_, 2 * steps_since);

  // The collective gives the least of each, so what is wanted as the most goes in negated.
  enum {
    kLeastPlace,
    kMostPlace,
    kLatest,
    kDiskFree,
    kWantsCheckpoint,
    kNeedsCheckpoint,
    kWantsHostCopy,
    kStopSignal,
    kTurn,
    kTurnAfterThis,
    kDeadline,
    kWait,
    kCount
  };
  int64_t votes[kCount];
  votes[kLeastPlace] = 2 * step + finishing;
  votes[kMostPlace] = -votes[kLeastPlace];
  votes[kLatest] = own.latest;
  votes[kDiskFree] = own.disk_free;
  votes[kWantsCheckpoint] = -int64_t{own.wants_checkpoint};
  votes[kNeedsCheckpoint] = -int64_t{own.needs_checkpoint};
  votes[kWantsHostCopy] = -int64_t{own.wants_host_copy};
  votes[kStopSignal] = -int64_t{own.stop_signal};
  votes[kTurn] = -TurnAfter(last_turn_, every);
  votes[kTurnAfterThis] = -TurnAfter(step, every);
  votes[kDeadline] = Deadline(step, steps_since, step_seconds);
  votes[kWait] = own_wait_ns_;
  group_.Minimum(votes);

  if (votes[kLeastPlace] != -votes[kMostPlace]) {
    const auto place = [](int64_t vote) {
      return absl::StrCat(vote % 2 != 0 ? "finished at step " : "went on at step ", vote / 2);
    };
    return MisuseError(absl::StrCat("one rank ", place(votes[kLeastPlace]), " while another ",
                                    place(-votes[kMostPlace]),
                                    ". All ranks must do the same number of steps."));
  }
  RankVote all;
  all.latest = static_cast<RankVote::Snapshot>(votes[kLatest]);
  all.disk_free = votes[kDiskFree] != 0;
  all.wants_checkpoint = votes[kWantsCheckpoint] != 0;
  all.needs_checkpoint = votes[kNeedsCheckpoint] != 0;
  all.wants_host_copy = votes[kWantsHostCopy] != 0;
  all.stop_signal = static_cast<int>(-votes[kStopSignal]);
  all.snapshot_turn = step >= -votes[kTurn];

  if (all.snapshot_turn) last_turn_ = step;
  next_step_ = std::min(votes[kDeadline], -votes[all.snapshot_turn ? kTurnAfterThis : kTurn]);
  last_step_ = step;
  last_ns_ = MonotonicNanos();
  own_wait_ns_ = last_ns_ - arrived_ns;
  latency_ns_ = votes[kWait];
  return all;
}

}  // namespace relight
