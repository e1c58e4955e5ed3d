#include "runtime/tiers/tiers.h"

#include <utility>

#include "absl/time/clock.h"
#include "base/error.h"
#include "base/monotonic.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"
#include "runtime/cuda/health.h"
#include "runtime/link/heartbeat.h"
#include "runtime/slots/room.h"
#include "runtime/state/transfer.h"

namespace relight {
namespace {

// By then a trainer has taken its workspaces and its optimizer's state.
constexpr int64_t kWarmUpSteps = 2;
constexpr uint64_t kNeedsNoWarmUp = 16 << 20;
constexpr double kDefaultHostSeconds = 10;

SlotLimits LimitsOf(const Tiers::Parts& parts, const pb::ToWorker::Plan& plan) {
  SlotLimits limits;
  if (plan.has_device_slots()) limits.device_buffers = plan.device_slots();
  if (plan.has_host_slots()) limits.host_slots = plan.host_slots();
  limits.leave_room_for_standby = parts.options.standby() && !parts.group.several();
  limits.two_buffers_or_none = parts.group.several();
  return limits;
}

}  // namespace

Tiers::Tiers(const Parts& parts, const pb::ToWorker::Plan& plan, Slots adopted, const Start& start)
    : parts_(parts),
      predecessor_alive_(plan.predecessor_alive()),
      furthest_step_(plan.has_furthest_step() ? std::optional(plan.furthest_step()) : std::nullopt),
      first_step_(start.id.step()),
      damaged_(start.damaged),
      table_(std::move(adopted)),
      pool_(parts.link, table_, LimitsOf(parts, plan)),
      interval_(parts.options.snapshot_every(), parts.options.overhead_percent() / 100,
                first_step_),
      schedule_(parts.options, first_step_, start.last_checkpoint_ns.value_or(MonotonicNanos())),
      snapshots_(parts.link, parts.tracked, parts.frozen, parts.device, table_, interval_),
      lower_(parts.link, parts.device, table_, pool_, schedule_, parts.store, parts.history, plan,
             start.tier == pb::DISK || start.tier == pb::MIRROR) {
  if (parts.group.several()) common_ = table_.Lease(start.slot);
}

Tiers::~Tiers() {
  // The slots are about to be unmapped.
  const Gpu* gpu = parts_.device->gpu();
  if (gpu == nullptr || !gpu->exists()) return;
  const auto use = gpu->Use();
  CU(cuCtxSynchronize()).IgnoreError();  // The trainer's streams may be gone.
}

bool Tiers::MayWrite(bool wait) {
  if (table_.writable()) return true;
  if (predecessor_alive_ && !parts_.link.PredecessorGone(wait)) return false;
  table_.TakeOver(damaged_);
  ForgetAbandoned();
  const std::vector<Slot*> good = NewestFirst(table_.slots(), parts_.history, pb::DEVICE);
  // A rank's two slots are both spoken for.
  if (furthest_step_ && !good.empty() && !parts_.group.several())
    pinned_ = table_.Lease(good.back());
  SaveNext();
  return true;
}

void Tiers::SaveNext() {
  Slot* slot = lower_.disk_busy() ? nullptr : lower_.NextToSave();
  if (slot == nullptr) return;
  const bool copy = slot->tier() == pb::DEVICE && pool_.HostPossible(slot->size());
  if (Slot* below = copy ? ChooseOnHost(slot->size()) : nullptr) {
    lower_.CopyToHost(*slot, *below, /*and_save=*/true);
  } else if (!lower_.disk_busy()) {
    lower_.Save(*slot);
  }
}

void Tiers::ForgetAbandoned() {
  table_.DiscardIf([&](const Slot& slot) { return IsAbandoned(parts_.history, slot.state()); });
}

absl::Status Tiers::Tidy(int64_t step) {
  RETURN_IF_ERROR(snapshots_.DropUnfinishedOverlap());
  snapshots_.Poll();
  lower_.Collect(/*wait=*/false);
  SaveNext();
  warm_ = step >= first_step_ + kWarmUpSteps;
  return absl::OkStatus();
}

void Tiers::JudgeStandby() {
  standby_judged_ = true;
  pb::FromWorker note;
  note.mutable_standby_room()->set_obstacle(
      parts_.group.several() ? "the job has several ranks"
                             : StandbyObstacle(parts_.device->gpu(), pool_.DeviceBytes()));
  parts_.link.Note(note);
}

absl::Status Tiers::AtBoundary(pb::State& heading, bool overlap) {
  const int64_t step = heading.id().step();
  const int64_t now_ns = MonotonicNanos();
  RETURN_IF_ERROR(Tidy(step));
  const Schedule::Need need = schedule_.At(step, now_ns, lower_.disk_busy());
  if (!MayWrite(need == Schedule::kNow)) return absl::OkStatus();
  if (pinned_ && (!pinned_->good() || parts_.link.progress().steps_done > *furthest_step_)) {
    pinned_.reset();
  }

  const bool judge_standby = parts_.options.standby() && warm_ && !standby_judged_;
  if (need != Schedule::kNone || interval_.Due(step, now_ns) || judge_standby) {
    RETURN_IF_ERROR(Gather(heading, /*may_skip=*/need != Schedule::kNow));
    if (judge_standby) JudgeStandby();
    if (need == Schedule::kNow) return SaveBlocking(heading).status();

    const bool checkpoint = need == Schedule::kWhenFree && !lower_.disk_busy();
    if (!pool_.HasDevice(snapshots_.size()) && !pool_.HostPossible(snapshots_.size())) {
      if (warm_) interval_.Rest(step);
      if (checkpoint) {
        RETURN_IF_ERROR(Gather(heading));
        return SaveBlocking(heading).status();
      }
    } else if (checkpoint || interval_.Due(step, now_ns)) {
      RETURN_IF_ERROR(Place(checkpoint, overlap).status());
    }
  }
  KeepHostFresh();
  return absl::OkStatus();
}

absl::Status Tiers::Gather(pb::State& heading, bool may_skip) {
  heading.set_taken_unix_ms(absl::ToUnixMillis(absl::Now()));
  RETURN_IF_ERROR(snapshots_.Gather(heading, may_skip));
  return FitSlots();
}

absl::Status Tiers::FitSlots() {
  const SnapshotSize& size = snapshots_.size();
  const auto outgrown = [&](const Slot& slot) { return table_.IsOutgrown(slot, size); };
  if (table_.Count(outgrown) > 0) {
    RETURN_IF_ERROR(snapshots_.AwaitQueued());
    pool_.Drop(outgrown);
  }
  if (Gpu* gpu = parts_.device->gpu(); gpu != nullptr && warm_) pool_.ProvideDevice(size, *gpu);
  return absl::OkStatus();
}

absl::StatusOr<Slot*> Tiers::Place(bool checkpoint, bool overlap) {
  const SnapshotSize& size = snapshots_.size();
  // Before the warm-up, it is not known yet what memory is free.
  const bool device_may_come = size.device_bytes > 0 && pool_.DeviceAllowed();
  const bool large = SlotLayout(size, false).end > kNeedsNoWarmUp;
  Slot* slot = nullptr;
  if (pool_.HasDevice(size)) {
    slot = table_.ChooseOnDevice(size, lower_.disk_is_good());
  } else if (warm_ || checkpoint || !(device_may_come || large)) {
    slot = ChooseOnHost(size);
  }
  const Snapshotter::Manner manner = overlap ? Snapshotter::kOverlapped : Snapshotter::kPlain;
  ASSIGN_OR_RETURN(slot, TakeInto(slot, checkpoint ? Snapshotter::kForCheckpoint : manner));
  if (checkpoint) SaveNext();
  return slot;
}

absl::StatusOr<Slot*> Tiers::TakeInto(Slot* slot, Snapshotter::Manner manner) {
  const SnapshotSize& size = snapshots_.size();
  if (slot == nullptr || !lower_.MakeReady(*slot, size)) return nullptr;
  // The GPU takes away the mark of the snapshot that it overwrites, so it must reach that too.
  Slot* occupant = table_.Occupant(*slot);
  if (occupant != nullptr && occupant->pin().bytes() == 0 && !lower_.MakeReady(*occupant, size)) {
    return nullptr;
  }
  ASSIGN_OR_RETURN(const bool is_whole, snapshots_.MayTake());
  if (!is_whole) return nullptr;
  RETURN_IF_ERROR(snapshots_.Take(*slot, schedule_.last_checkpoint_ns(), manner));
  return slot;
}

Slot* Tiers::ChooseOnHost(const SnapshotSize& size) {
  Slot* slot = pool_.ChooseOnHost(size, parts_.device->gpu() != nullptr, lower_.disk_is_good());
  // A lone slot may be overwritten only once the disk holds a state.
  Slot* latest = table_.Latest(pb::HOST);
  if (slot == nullptr && !parts_.group.several() && latest != nullptr && latest->good() &&
      lower_.idle() && !lower_.disk_is_good() && !lower_.disk_busy() &&
      schedule_.MayRetry(MonotonicNanos())) {
    lower_.Save(*latest);
  }
  return slot;
}

void Tiers::RefreshHost(Slot& on_device) {
  Slot* below = pool_.HostPossible(on_device.size()) ? ChooseOnHost(on_device.size()) : nullptr;
  // Preparing takes seconds, for which only a checkpoint is worth holding a device buffer.
  if (below != nullptr && lower_.MakeReady(*below, on_device.size())) {
    lower_.CopyToHost(on_device, *below, /*and_save=*/false);
  }
}

void Tiers::KeepHostFresh() {
  Slot* latest = table_.Latest(pb::DEVICE);
  if (latest == nullptr || !lower_.idle() || !warm_ || !latest->Fits(latest->size())) return;
  if (!pool_.HostPossible(latest->size())) {
    // Until the disk holds a state, a lone buffer cannot be overwritten.
    if (!lower_.disk_is_good() && !lower_.disk_busy() && schedule_.MayRetry(MonotonicNanos())) {
      lower_.Save(*latest);
    }
    return;
  }
  if (HostIsStale(*latest)) RefreshHost(*latest);
}

bool Tiers::HostIsStale(const Slot& on_device) const {
  const double fixed_seconds = parts_.options.host_seconds();
  const Slot* below = table_.Latest(pb::HOST);
  return below == nullptr || (on_device.label().taken_ns - below->label().taken_ns) * 1e-9 >=
                                 (fixed_seconds > 0 ? fixed_seconds : kDefaultHostSeconds);
}

absl::Status Tiers::Drain() {
  RETURN_IF_ERROR(snapshots_.AwaitQueued());
  do {
    SaveNext();
    lower_.Collect(/*wait=*/true);
  } while (lower_.NextToSave() != nullptr);
  return absl::OkStatus();
}

absl::StatusOr<Slot*> Tiers::SaveBlocking(const pb::State& heading) {
  const SavingPhase saving(parts_.link.progress());
  schedule_.Taken();
  // The first try waits for nothing, the second for what is under way, and the third for a slot
  // that the second began to prepare.
  for (int tries = 0; tries < 3; ++tries) {
    if (tries > 0 || lower_.disk_busy()) RETURN_IF_ERROR(Drain());
    ASSIGN_OR_RETURN(Slot * slot, Place(/*checkpoint=*/true, /*overlap=*/false));
    if (slot == nullptr) continue;
    if (lower_.NextToSave() != nullptr) {  // The only host slot had to be saved first.
      RETURN_IF_ERROR(snapshots_.AwaitQueued());
      lower_.Collect(/*wait=*/true);
      SaveNext();
    }
    return slot;
  }
  const absl::Status written = WriteLive(heading);
  if (ErrorKindOf(written) != ErrorKind::kStorage) RETURN_IF_ERROR(written);
  return nullptr;
}

absl::Status Tiers::WriteLive(const pb::State& heading) {
  RETURN_IF_ERROR(Drain());
  StateView view = parts_.tracked.changing();
  view.state.MergeFrom(heading);
  ASSIGN_OR_RETURN(const std::vector<Scan> scans, ScanView(parts_.device->gpu(), view));
  for (int i = 0; i < view.size(); ++i) {
    if (view.regions[i].watched && scans[i].non_finite != 0) {
      ReportNonFinite(view.state.entries(i).name(), heading.id().step() - 1);
    }
    view.regions[i].sum = scans[i].sum;
  }
  RETURN_IF_ERROR(parts_.link.CheckLock(/*anew=*/true));
  RETURN_IF_ERROR(lower_.Write(std::move(view)));
  if (parts_.group.several()) return absl::OkStatus();  // One part is no checkpoint yet.
  // A restore takes the newest snapshot without a look at the disk.
  table_.DiscardIf([&](const Slot& slot) { return Newer(heading.id(), slot.state()); });
  return absl::OkStatus();
}

absl::Status Tiers::SnapshotFinalState(pb::State& heading) {
  const SavingPhase saving(parts_.link.progress());
  RETURN_IF_ERROR(snapshots_.AwaitQueued());
  MayWrite(true);
  pinned_.reset();
  warm_ = false;  // No new buffer is worth making now.
  RETURN_IF_ERROR(Gather(heading));
  const SnapshotSize& size = snapshots_.size();

  // The device tier first: it takes a moment, and the grace period may not outlast the rest.
  Slot* on_device = nullptr;
  if (pool_.HasDevice(size)) {
    ASSIGN_OR_RETURN(on_device, TakeInto(table_.ChooseOnDevice(size, lower_.disk_is_good()),
                                         Snapshotter::kPlain));
    RETURN_IF_ERROR(snapshots_.AwaitQueued());
  }
  if (lower_.NextToSave() != nullptr) RETURN_IF_ERROR(Drain());
  // From host memory the supervisor can write it without a CUDA context.
  lower_.AwaitBackground();
  Slot* on_host = pool_.ChooseOnHost(size, parts_.device->gpu() != nullptr, lower_.disk_is_good());
  if (on_host != nullptr && lower_.IsQuicklyReady(*on_host, size) &&
      lower_.MakeReady(*on_host, size)) {
    RETURN_IF_ERROR(snapshots_.Take(*on_host, schedule_.last_checkpoint_ns(), Snapshotter::kPlain));
    RETURN_IF_ERROR(snapshots_.AwaitQueued());
    if (on_host->good()) return absl::OkStatus();
  }
  const absl::Status written = WriteLive(heading);
  device_is_needed_ = !written.ok() && on_device != nullptr && on_device->good();
  return device_is_needed_ ? absl::OkStatus() : written;
}

absl::Status Tiers::SaveLeftEarly(pb::State& heading) {
  const SavingPhase saving(parts_.link.progress());
  MayWrite(true);
  RETURN_IF_ERROR(Drain());
  const std::vector<Slot*> good = NewestFirst(table_.slots(), parts_.history, pb::HOST);
  Slot* whole = parts_.group.several() ? common_.get() : (good.empty() ? nullptr : good.front());
  if (whole != nullptr && whole->good() && whole->Fits(whole->size())) {
    lower_.Save(*whole);
  }
  ASSIGN_OR_RETURN(const uint64_t frozen_id,
                   parts_.frozen.SaveAsItIs(parts_.device->gpu(), parts_.link.progress()));
  heading.set_frozen_id(frozen_id);
  heading.set_taken_unix_ms(absl::ToUnixMillis(absl::Now()));
  return WriteLive(heading);
}

void Tiers::FreeGpuMemory() {
  if (parts_.group.several()) {
    latest_.reset();
    common_ = table_.Lease(table_.Latest(pb::HOST));
  }
  pinned_.reset();
  if (!device_is_needed_) pool_.Drop([](const Slot& slot) { return slot.tier() == pb::DEVICE; });
}

}  // namespace relight
