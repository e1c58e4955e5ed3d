// Tiers, for one rank of several. Any rank may have to skip a turn, so each keeps the newest state
// that all are known to have until a vote shows that they all have a later one.
#include <utility>

#include "base/monotonic.h"
#include "base/status_macros.h"
#include "runtime/tiers/tiers.h"

namespace relight {

absl::StatusOr<RankVote> Tiers::Propose(int64_t step, bool finishing) {
  MayWrite(true);
  const Schedule::Need need =
      finishing ? Schedule::kNone : schedule_.At(step, MonotonicNanos(), lower_.disk_busy());
  if (finishing || need == Schedule::kNow) RETURN_IF_ERROR(snapshots_.AwaitQueued());

  RankVote own;
  if (latest_ != nullptr && latest_->content() != Slot::kEmpty) {
    own.latest = latest_->good() ? RankVote::kCommitted : RankVote::kComing;
  }
  own.snapshot_every = interval_.every();
  own.disk_free = !lower_.disk_busy();
  own.wants_checkpoint = need != Schedule::kNone;
  own.needs_checkpoint = need == Schedule::kNow;
  own.wants_host_copy = common_ != nullptr && common_->tier() == pb::DEVICE && lower_.idle() &&
                        pool_.HostPossible(common_->size()) && HostIsStale(*common_);
  own.stop_signal = parts_.link.progress().stop_signal;
  return own;
}

void Tiers::Adopt(const RankVote& all) {
  if (all.latest == RankVote::kCommitted) common_ = std::move(latest_);
  if (all.latest != RankVote::kComing) latest_.reset();
}

absl::Status Tiers::CarryOut(pb::State& heading, const RankVote& all, bool overlap) {
  if (parts_.options.standby() && !standby_judged_) JudgeStandby();
  if (all.latest == RankVote::kComing) return absl::OkStatus();
  const bool checkpoint = all.needs_checkpoint || (all.wants_checkpoint && all.disk_free);
  if (all.wants_host_copy && !checkpoint && lower_.idle() && common_ != nullptr &&
      common_->tier() == pb::DEVICE && common_->good()) {
    RefreshHost(*common_);
  }
  if (!checkpoint && !all.snapshot_turn) return absl::OkStatus();

  RETURN_IF_ERROR(Gather(heading));
  // The other ranks' parts would be worthless without this one, so a checkpoint is never skipped.
  ASSIGN_OR_RETURN(Slot * taken, checkpoint ? SaveBlocking(heading) : Place(false, overlap));
  latest_ = table_.Lease(taken);
  return absl::OkStatus();
}

absl::Status Tiers::SaveUnagreed(pb::State& heading) {
  RETURN_IF_ERROR(Gather(heading));
  return SaveBlocking(heading).status();
}

}  // namespace relight
