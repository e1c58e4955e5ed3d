#include "runtime/tiers/single_rank_tiers.h"

#include <cmath>
#include <utility>

#include "base/advice.h"
#include "base/message.h"
#include "base/monotonic.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"
#include "runtime/slots/room.h"

namespace relight {

absl::StatusOr<std::optional<int>> SingleRankTiers::AtBoundary(pb::State& heading,
                                                               const BoundaryRequest& request) {
  const int64_t step = heading.id().step();
  const bool is_on_disk =
      std::exchange(at_first_boundary_, false) && start_.from_disk && step == start_.id.step();
  if (const int signal = link_.progress().stop_signal; signal != 0 || IsStopStep(step)) {
    pinned_.reset();
    if (request.may_commit && !is_on_disk) RETURN_IF_ERROR(SnapshotFinalState(heading));
    return std::optional(signal);
  }
  if (!request.may_commit) return std::nullopt;
  if (request.save || request.is_best) schedule_.Ask(Schedule::kNow);
  RETURN_IF_ERROR(Advance(heading, request));
  return std::nullopt;
}

absl::StatusOr<int> SingleRankTiers::AtEnd(pb::State& heading, bool may_commit) {
  pinned_.reset();
  if (may_commit) {
    RETURN_IF_ERROR(heading.left_early() ? SaveLeftEarly(heading) : SnapshotFinalState(heading));
  }
  return link_.progress().stop_signal.load();
}

absl::Status SingleRankTiers::Advance(pb::State& heading, const BoundaryRequest& request) {
  const int64_t step = heading.id().step();
  const int64_t now_ns = MonotonicNanos();
  RETURN_IF_ERROR(Poll(step, request));
  const Schedule::Need need = schedule_.At(step, now_ns, lower_.disk_busy());
  if (!table_.writable()) {
    if (!TakeOver(/*wait=*/need == Schedule::kNow)) return absl::OkStatus();
    const std::vector<Slot*> good = NewestFirst(table_.slots(), history_, pb::DEVICE);
    if (plan_.has_furthest_step() && !good.empty()) pinned_ = table_.Lease(good.back());
    SaveNext();
  }
  if (pinned_ && (!pinned_->good() || link_.progress().steps_done > plan_.furthest_step())) {
    pinned_.reset();
  }

  if (need == Schedule::kNow || !device_->AwaitsUpdate()) {
    RETURN_IF_ERROR(TakeWhatIsDue(heading, need));
  }
  PrepareHost();
  KeepHostFresh();
  return absl::OkStatus();
}

SingleRankTiers::Due SingleRankTiers::WhatIsDue(Schedule::Need need) const {
  const Pacing::Boundary at = Present();
  return {need == Schedule::kWhenFree && !lower_.disk_busy() && pacing_.AllowsCheckpoint(at),
          pacing_.SnapshotIsDue(at), pacing_.RecordIsDue(at), pacing_.LacksMeasures(at)};
}

absl::Status SingleRankTiers::TakeWhatIsDue(pb::State& heading, Schedule::Need need) {
  const bool measure_room = owes_standby_room_ && warm_;
  const bool is_rescued_state = start_.rescued && heading.id().step() == start_.id.step();
  Due due = WhatIsDue(need);
  if (need != Schedule::kNow && !due.checkpoint && !due.snapshot && !due.record && !due.measures &&
      !measure_room && !is_rescued_state && !NeedsPlace()) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(Gather(heading, /*may_skip=*/need != Schedule::kNow));
  if (measure_room) ReportStandbyRoom(StandbyObstacle(device_->gpu(), pool_.DeviceBytes()));
  if (need == Schedule::kNow) return SaveBlocking(heading).status();

  due = WhatIsDue(need);  // Now that the size is known.
  const bool has_slots = Present().tier != pb::DISK;
  if (!has_slots) {
    if (warm_ && due.snapshot) pacing_.interval.Rest(heading.id().step());
    TellOfRareCheckpoints();
    if (due.checkpoint) {
      RETURN_IF_ERROR(Gather(heading));
      return SaveBlocking(heading).status();
    }
  }
  // Also beside a snapshot, which does not count until the update.
  const bool takes_snapshot = has_slots && (due.checkpoint || (due.snapshot && !due.measures));
  if (due.record || (due.measures && !takes_snapshot)) {
    RETURN_IF_ERROR(
        records_.Take(*device_->gpu(), {due.record, !takes_snapshot && Present().step_follows,
                                        pool_.DeviceAllowed(), schedule_.last_checkpoint_ns()}));
  }
  return takes_snapshot ? Take({Overlaps(), due.checkpoint}).status() : absl::OkStatus();
}

void SingleRankTiers::TellOfRareCheckpoints() {
  constexpr double kRareSeconds = 120;
  if (options_.checkpoint_every() > 0 || options_.checkpoint_seconds() > 0) return;
  const double seconds = pacing_.WriteSeconds(snapshots_.size());
  const double apart = seconds / pacing_.budget.rate();
  if (apart < kRareSeconds || std::exchange(told_of_rare_checkpoints_, true)) return;
  Say("training waits about ", std::lround(seconds), " s for a checkpoint, so they come at least ",
      std::lround(apart / 60), " minutes apart. ", OptionAdvice("checkpoint-seconds", "SECONDS"),
      " sets another interval.");
}

void SingleRankTiers::KeepHostFresh() {
  Slot* latest = table_.Latest(pb::DEVICE);
  if (latest == nullptr || !warm_ || !latest->Fits(latest->size())) return;
  if (!pool_.HostPossible(latest->size())) SaveIfDiskIsEmpty(latest);
  if (WantsHostCopy(*latest)) CopyToHost(*latest);
}

// A lone slot or buffer may be overwritten only once the disk holds a state.
void SingleRankTiers::SaveIfDiskIsEmpty(Slot* slot) {
  if (slot == nullptr || (slot->tier() == pb::HOST && !slot->good())) return;
  if (lower_.disk_is_good() || lower_.disk_busy() || !lower_.idle()) return;
  if (schedule_.MayRetry(MonotonicNanos())) lower_.Save(*slot);
}

Slot* SingleRankTiers::NewestWhole() const {
  const std::vector<Slot*> good = NewestFirst(table_.slots(), history_, pb::HOST);
  return good.empty() ? nullptr : good.front();
}

// A restore takes the newest snapshot without a look at the disk.
void SingleRankTiers::OnWroteLive(const pb::StateId& id) {
  table_.DiscardIf([&](const Slot& slot) { return Newer(id, slot.state()); });
}

}  // namespace relight
