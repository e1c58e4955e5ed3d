#include "runtime/tiers/multi_rank_tiers.h"

#include <utility>

#include "base/monotonic.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"

namespace relight {
namespace {

constexpr int64_t kNotYet = int64_t{1} << 50;  // The next vote asks again.

}  // namespace

absl::StatusOr<std::optional<int>> MultiRankTiers::AtBoundary(pb::State& heading,
                                                              const BoundaryRequest& request) {
  if (!request.may_commit) return std::nullopt;
  const int64_t step = heading.id().step();
  RETURN_IF_ERROR(Poll(step, request));
  if (request.save) schedule_.Ask(Schedule::kNow);
  if (consensus_.Due(step)) {
    ASSIGN_OR_RETURN(const RankVote all, Vote(step, /*finishing=*/false));
    if (all.stop_signal != 0 || IsStopStep(step)) {
      // A launcher ends the rest as soon as one exits.
      RETURN_IF_ERROR(group_.AllOk(SnapshotFinalState(heading)));
      return std::optional(all.stop_signal);
    }
    RETURN_IF_ERROR(CarryOut(heading, all, !request.is_best));
  }
  if (request.is_best) {  // With no vote: it counts if all ranks write their parts.
    RETURN_IF_ERROR(Gather(heading));
    RETURN_IF_ERROR(SaveBlocking(heading).status());
  }
  PrepareHost();
  return std::nullopt;
}

absl::StatusOr<int> MultiRankTiers::AtEnd(pb::State& heading, bool may_commit) {
  ASSIGN_OR_RETURN(const RankVote all, Vote(heading.id().step(), /*finishing=*/true));
  if (may_commit) {
    RETURN_IF_ERROR(
        group_.AllOk(heading.left_early() ? SaveLeftEarly(heading) : SnapshotFinalState(heading)));
  }
  common_ = table_.Lease(table_.Latest(pb::HOST));
  return all.stop_signal;
}

absl::StatusOr<RankVote> MultiRankTiers::Vote(int64_t step, bool finishing) {
  if (!table_.writable()) {
    TakeOver(/*wait=*/true);
    // Not all ranks have these, and they would take the slots of what all do have.
    table_.DiscardIf(
        [&](const Slot& slot) { return !start_.rolled_back && Newer(slot.state(), start_.id); });
    SaveNext();
  }
  const Schedule::Need need =
      finishing ? Schedule::kNone : schedule_.At(step, MonotonicNanos(), lower_.disk_busy());
  if (finishing || need == Schedule::kNow) RETURN_IF_ERROR(snapshots_.AwaitQueued());

  RankVote own;
  if (latest_ != nullptr && latest_->content() != Slot::kEmpty) {
    own.latest = latest_->good() ? RankVote::kCommitted : RankVote::kComing;
  }
  // Ranks vote at few boundaries, so none waits for the one after an update.
  Pacing::Boundary at = Present();
  at.follows_update = true;
  const bool may_snapshot = NeedsPlace() || pacing_.Affords(at);
  own.snapshot_every = may_snapshot ? pacing_.interval.every() : kNotYet;
  own.disk_free = !lower_.disk_busy();
  own.wants_checkpoint =
      need == Schedule::kNow || (need != Schedule::kNone && pacing_.AllowsCheckpoint(at));
  own.needs_checkpoint = need == Schedule::kNow;
  own.wants_host_copy = common_ && common_->tier() == pb::DEVICE && WantsHostCopy(*common_);
  own.stop_signal = link_.progress().stop_signal;

  ASSIGN_OR_RETURN(const RankVote all, consensus_.Agree(step, finishing, own));
  if (all.latest == RankVote::kCommitted) common_ = std::move(latest_);
  if (all.latest == RankVote::kNone) latest_.reset();
  return all;
}

absl::Status MultiRankTiers::CarryOut(pb::State& heading, const RankVote& all, bool may_overlap) {
  if (owes_standby_room_) ReportStandbyRoom("the job has several ranks");
  if (all.latest == RankVote::kComing) return absl::OkStatus();
  const bool checkpoint = all.needs_checkpoint || (all.wants_checkpoint && all.disk_free);
  if (all.wants_host_copy && !checkpoint && lower_.idle() && common_ != nullptr &&
      common_->tier() == pb::DEVICE && common_->good()) {
    CopyToHost(*common_);
  }
  if (!checkpoint && !all.snapshot_turn) return absl::OkStatus();

  RETURN_IF_ERROR(Gather(heading));
  // The other ranks' parts would be worthless without this one, so a checkpoint is never skipped.
  ASSIGN_OR_RETURN(Slot * taken,
                   checkpoint ? SaveBlocking(heading) : Take({may_overlap && Overlaps()}));
  latest_ = table_.Lease(taken);
  return absl::OkStatus();
}

}  // namespace relight
