#include "runtime/tiers/single_rank_tiers.h"

#include <utility>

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
  RETURN_IF_ERROR(TakeWhatIsDue(heading, request.overlap));
  return std::nullopt;
}

absl::StatusOr<int> SingleRankTiers::AtEnd(pb::State& heading, bool may_commit) {
  pinned_.reset();
  if (may_commit) {
    RETURN_IF_ERROR(heading.left_early() ? SaveLeftEarly(heading) : SnapshotFinalState(heading));
  }
  return link_.progress().stop_signal.load();
}

absl::Status SingleRankTiers::TakeWhatIsDue(pb::State& heading, bool overlap) {
  const int64_t step = heading.id().step();
  const int64_t now_ns = MonotonicNanos();
  RETURN_IF_ERROR(Poll(step));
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

  const bool measure_room = owes_standby_room_ && warm_;
  if (need != Schedule::kNone || interval_.Due(step, now_ns) || measure_room) {
    RETURN_IF_ERROR(Gather(heading, /*may_skip=*/need != Schedule::kNow));
    if (measure_room) ReportStandbyRoom(StandbyObstacle(device_->gpu(), pool_.DeviceBytes()));
    if (need == Schedule::kNow) return SaveBlocking(heading).status();

    const bool checkpoint = need == Schedule::kWhenFree && !lower_.disk_busy();
    if (!pool_.HasDevice(snapshots_.size()) && !pool_.HostPossible(snapshots_.size())) {
      if (warm_) interval_.Rest(step);
      if (checkpoint) {
        RETURN_IF_ERROR(Gather(heading));
        return SaveBlocking(heading).status();
      }
    } else if (checkpoint) {
      RETURN_IF_ERROR(Take(Snapshotter::kForCheckpoint).status());
    } else if (interval_.Due(step, now_ns)) {
      RETURN_IF_ERROR(Take(overlap ? Snapshotter::kOverlapped : Snapshotter::kPlain).status());
    }
  }
  KeepHostFresh();
  return absl::OkStatus();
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
