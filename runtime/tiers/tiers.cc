#include "runtime/tiers/tiers.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/monotonic.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"
#include "runtime/cuda/health.h"
#include "runtime/cuda/memory/link_rate.h"
#include "runtime/link/heartbeat.h"

namespace relight {
namespace {

// By then a trainer has taken its workspaces and its optimizer's state.
constexpr int64_t kWarmUpSteps = 2;
constexpr uint64_t kNeedsNoWarmUp = 16 << 20;
constexpr double kDefaultHostSeconds = 10;
constexpr uint64_t kWorthMeasuring = 1 << 30;

// What training waits while the result lives is taken from the budget.
[[nodiscard]] auto Spending(Budget& budget) {
  return absl::Cleanup([&budget, began_ns = MonotonicNanos()] {
    budget.Spend((MonotonicNanos() - began_ns) * 1e-9);
  });
}

}  // namespace

Tiers::Tiers(Link& link, const pb::Options& options, const pb::ToWorker::Plan& plan,
             const pb::History& history, const Group& group, Store& store, TrackedState& tracked,
             FrozenSet& frozen, const std::unique_ptr<Device>& device, Start start)
    : link_(link),
      options_(options),
      plan_(plan),
      history_(history),
      group_(group),
      device_(device),
      start_(std::move(start)),
      table_(std::move(start_.adopted)),
      pool_(link, table_, plan),
      pacing_(options, plan, start_.id.step()),
      updates_(start_.id.step()),
      schedule_(options, start_.id.step(), start_.last_checkpoint_ns),
      snapshots_(link, tracked, frozen, device, table_, pacing_),
      records_(link, tracked, snapshots_, pacing_.budget, start_.memory),
      lower_(link, device, table_, pool_, schedule_, store, history, plan, start_.from_disk),
      tracked_(tracked) {
  pacing_.was_rescued = start_.rescued;
}

Tiers::~Tiers() {
  // The slots are about to be unmapped.
  device_->ForgetOverlap();
  const Gpu* gpu = device_->gpu();
  if (gpu == nullptr || !gpu->exists()) return;
  const auto use = gpu->Use();
  CU(cuCtxSynchronize()).IgnoreError();  // The trainer's streams may be gone.
}

bool Tiers::TakeOver(bool wait) {
  if (table_.writable()) return true;
  if (plan_.predecessor_alive() && !link_.PredecessorGone(wait)) return false;
  table_.TakeOver(start_.damaged);
  ForgetAbandoned();
  return true;
}

void Tiers::SaveNext() {
  Slot* slot = lower_.disk_busy() ? nullptr : lower_.NextToSave();
  if (slot == nullptr) return;
  if (Slot* below = slot->tier() == pb::DEVICE ? ChooseOnHost(slot->size()) : nullptr) {
    lower_.CopyToHost(*slot, *below, /*and_save=*/true);
  } else if (!lower_.disk_busy()) {
    lower_.Save(*slot);
  }
}

void Tiers::ForgetAbandoned() {
  table_.DiscardIf([&](const Slot& slot) { return IsAbandoned(history_, slot.state()); });
}

absl::Status Tiers::AwaitAll() {
  TakeOver(/*wait=*/true);
  return Drain();
}

absl::Status Tiers::Poll(int64_t step, const BoundaryRequest& request) {
  step_ = step;
  now_ns_ = MonotonicNanos();
  step_follows_ = request.step_follows;
  if (request.after_update) updates_.Note(step, now_ns_);
  if (!updates_.IsComing(step)) RETURN_IF_ERROR(device_->AbandonOverlap());
  snapshots_.Poll();
  lower_.Collect(/*wait=*/false);
  lower_.Report(pacing_.budget, now_ns_);
  SaveNext();
  warm_ = step >= start_.id.step() + kWarmUpSteps;

  SharedProgress& progress = link_.progress();
  progress.trained_ns = pacing_.budget.trained() * 1e9;
  progress.cost_ns = pacing_.budget.spent() * 1e9;
  progress.credit_ns = pacing_.budget.credit() * 1e9;
  progress.write_ns = pacing_.measures.write.value_or(0) * 1e9;
  return absl::OkStatus();
}

Pacing::Boundary Tiers::Present() const {
  Pacing::Boundary at;
  at.step = step_;
  at.now_ns = now_ns_;
  at.last_checkpoint_ns = schedule_.last_checkpoint_ns();
  at.size = snapshots_.size();
  at.tier = pool_.HostPossible(at.size) ? pb::HOST : pb::DISK;
  if (pool_.HasDevice(at.size)) at.tier = pb::DEVICE;
  // A trainer that changes an entry and puts it back passes the check, but not the checksum.
  const bool is_trusted =
      start_.damaged.empty() && !lower_.found_damage() && !snapshots_.overlaps_keep_failing();
  at.update_is_coming = can_overlap_ && is_trusted && updates_.IsComing(step_);
  at.follows_update = updates_.Precedes(step_);
  at.step_follows = step_follows_;
  at.update_seconds = updates_.seconds();
  at.can_record = can_overlap_ && (placed_ || start_.rescued) && link_.supervised() &&
                  !group_.several() && !plan_.no_rescue() && records_.can_rescue() &&
                  records_.Suit();
  return at;
}

bool Tiers::IsStopStep(int64_t step) const {
  return options_.has_stop_at_step() && step >= options_.stop_at_step();
}

void Tiers::ReportStandbyRoom(const std::string& obstacle) {
  owes_standby_room_ = false;
  pb::FromWorker note;
  note.mutable_standby_room()->set_obstacle(obstacle);
  link_.Note(note);
}

absl::Status Tiers::Gather(pb::State& heading, bool may_skip) {
  RETURN_IF_ERROR(snapshots_.Gather(heading, may_skip));
  const SnapshotSize& size = snapshots_.size();
  const auto outgrown = [&](const Slot& slot) { return table_.IsOutgrown(slot, size); };
  if (table_.Count(outgrown) > 0) {
    RETURN_IF_ERROR(snapshots_.AwaitQueued());
    pool_.Drop(outgrown);
  }
  can_overlap_ = tracked_.late_offset() < size.device_bytes && !tracked_.shares_memory();
  placed_ |= warm_;
  if (Gpu* gpu = device_->gpu(); gpu && warm_) {
    const auto spending = Spending(pacing_.budget);
    pool_.ProvideDevice(size, *gpu, device_needs());
    if (size.device_bytes >= kWorthMeasuring && !pool_.HasDevice(size)) MeasureLink(*gpu);
  }
  return absl::OkStatus();
}

void Tiers::MeasureLink(Gpu& gpu) {
  if (std::exchange(link_measured_, true)) return;
  const auto by_gpu_bytes = [](const Region& a, const Region& b) {
    return a.on_gpu * a.bytes < b.on_gpu * b.bytes;
  };
  const std::vector<Region>& regions = tracked_.changing().regions;
  const Region& largest = *std::max_element(regions.begin(), regions.end(), by_gpu_bytes);
  if (const auto rate = MeasureLinkRate(gpu, largest.data, largest.bytes); rate.ok()) {
    pacing_.measures.link_rate = *rate;
  }
}

absl::StatusOr<Slot*> Tiers::Take(Snapshotter::Manner manner) {
  const SnapshotSize& size = snapshots_.size();
  const bool checkpoint = manner.for_checkpoint;
  // Before the warm-up, it is not known yet what memory is free.
  const bool device_may_come = size.device_bytes > 0 && pool_.DeviceAllowed();
  const bool large = SlotLayout(size, false).end > kNeedsNoWarmUp;
  Slot* slot = nullptr;
  if (pool_.HasDevice(size)) {
    slot = table_.ChooseOnDevice(size, lower_.disk_is_good());
  } else if (warm_ || checkpoint || !(device_may_come || large)) {
    slot = ChooseOnHost(size);
  }
  ASSIGN_OR_RETURN(slot, TakeInto(slot, manner));
  if (slot == nullptr && warm_) pacing_.interval.Skipped(now_ns_, snapshots_.gather_seconds());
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
  return snapshots_.Take(*slot, schedule_.last_checkpoint_ns(), manner);
}

Slot* Tiers::ChooseOnHost(const SnapshotSize& size) {
  Slot* slot = pool_.ChooseOnHost(size, device_->gpu() != nullptr, lower_.disk_is_good());
  if (slot == nullptr && pool_.HostPossible(size)) OnNoHostSlot();
  return slot;
}

void Tiers::PrepareHost() {
  const SnapshotSize& size = snapshots_.size();
  if (!placed_ || !lower_.idle() || pool_.HasDevice(size) || !pool_.HostPossible(size)) return;
  // Small ones are made when they are needed.
  if (SlotLayout(size, false).end <= kNeedsNoWarmUp) return;
  if (Slot* slot = ChooseOnHost(size)) lower_.MakeReady(*slot, size);
}

bool Tiers::WantsHostCopy(const Slot& on_device) const {
  if (!lower_.idle() || !pool_.HostPossible(on_device.size())) return false;
  const double seconds =
      options_.host_seconds() > 0 ? options_.host_seconds() : kDefaultHostSeconds;
  const Slot* below = table_.Latest(pb::HOST);
  return below == nullptr ||
         (on_device.label().taken_ns - below->label().taken_ns) * 1e-9 >= seconds;
}

void Tiers::CopyToHost(Slot& on_device) {
  Slot* below = ChooseOnHost(on_device.size());
  // Preparing takes seconds, for which only a checkpoint is worth holding a device buffer.
  if (below != nullptr && lower_.MakeReady(*below, on_device.size())) {
    lower_.CopyToHost(on_device, *below, /*and_save=*/false);
  }
}

absl::Status Tiers::Drain() {
  RETURN_IF_ERROR(snapshots_.AwaitQueued());
  const auto spending = Spending(pacing_.budget);
  do {
    SaveNext();
    lower_.Collect(/*wait=*/true);
  } while (lower_.NextToSave() != nullptr);
  return absl::OkStatus();
}

absl::StatusOr<Slot*> Tiers::SaveBlocking(const pb::State& heading) {
  const auto saving = SavingPhase(link_.progress());
  schedule_.Taken();
  // The first try waits for nothing, the second for what is under way, and the third for a slot
  // that the second began to prepare.
  for (int tries = 0; tries < 3; ++tries) {
    if (tries > 0 || lower_.disk_busy()) RETURN_IF_ERROR(Drain());
    ASSIGN_OR_RETURN(Slot * slot, Take({/*overlapped=*/false, /*for_checkpoint=*/true}));
    if (slot == nullptr) continue;
    if (lower_.NextToSave() != nullptr) {  // The only host slot had to be saved first.
      RETURN_IF_ERROR(snapshots_.AwaitQueued());
      const auto spending = Spending(pacing_.budget);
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
  const auto spending = Spending(pacing_.budget);
  const int64_t began_ns = MonotonicNanos();
  ASSIGN_OR_RETURN(StateView view, snapshots_.LiveView(heading));
  RETURN_IF_ERROR(link_.CheckLock(/*anew=*/true));
  RETURN_IF_ERROR(lower_.Write(std::move(view)));
  pacing_.measures.write = (MonotonicNanos() - began_ns) * 1e-9;
  OnWroteLive(heading.id());
  return absl::OkStatus();
}

absl::Status Tiers::SnapshotFinalState(pb::State& heading) {
  const auto saving = SavingPhase(link_.progress());
  RETURN_IF_ERROR(snapshots_.AwaitQueued());
  TakeOver(/*wait=*/true);
  SaveNext();
  warm_ = false;  // No new buffer is worth making now.
  RETURN_IF_ERROR(Gather(heading));
  const SnapshotSize& size = snapshots_.size();

  // The device tier first: it takes a moment, and the grace period may not outlast the rest.
  Slot* on_device = nullptr;
  if (pool_.HasDevice(size)) {
    ASSIGN_OR_RETURN(on_device, TakeInto(table_.ChooseOnDevice(size, lower_.disk_is_good())));
    RETURN_IF_ERROR(snapshots_.AwaitQueued());
  }
  if (lower_.NextToSave() != nullptr) RETURN_IF_ERROR(Drain());
  // From host memory the supervisor can write it without a CUDA context.
  lower_.AwaitBackground();
  Slot* on_host = pool_.ChooseOnHost(size, device_->gpu() != nullptr, lower_.disk_is_good());
  if (on_host != nullptr && lower_.IsQuicklyReady(*on_host, size)) {
    ASSIGN_OR_RETURN(on_host, TakeInto(on_host));
    RETURN_IF_ERROR(snapshots_.AwaitQueued());
    if (on_host != nullptr && on_host->good()) return absl::OkStatus();
  }
  const absl::Status written = WriteLive(heading);
  device_is_needed_ = !written.ok() && on_device != nullptr && on_device->good();
  return device_is_needed_ ? absl::OkStatus() : written;
}

absl::Status Tiers::SaveLeftEarly(pb::State& heading) {
  const auto saving = SavingPhase(link_.progress());
  TakeOver(/*wait=*/true);
  RETURN_IF_ERROR(Drain());
  Slot* whole = NewestWhole();
  if (whole != nullptr && whole->good() && whole->Fits(whole->size())) lower_.Save(*whole);
  RETURN_IF_ERROR(snapshots_.SaveFrozenAsItIs(heading));
  return WriteLive(heading);
}

void Tiers::FreeGpuMemory() {
  records_.Withdraw();
  if (!device_is_needed_) pool_.Drop([](const Slot& slot) { return slot.tier() == pb::DEVICE; });
}

}  // namespace relight
