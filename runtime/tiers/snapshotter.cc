#include "runtime/tiers/snapshotter.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/monotonic.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/snapshot/checksum.h"
#include "runtime/link/leave.h"
#include "runtime/state/transfer.h"

namespace relight {
namespace {

// Even a copy that hides behind the step takes some of the GPU, for its scan.
constexpr double kLeastShareOfOverlap = 0.03;
constexpr double kLaunchSeconds = 10e-6;

// Counted for the process, since a later run in it adopts an earlier one's slots.
uint64_t NewTicket(const Link& link) {
  static std::atomic<uint64_t> taken = 0;
  return uint64_t{link.launch()} << 40 | ++taken;
}

double Seconds(uint64_t from_ns, uint64_t to_ns) {
  return to_ns > from_ns ? (to_ns - from_ns) * 1e-9 : 0;
}

}  // namespace

void ReportNonFinite(std::string_view entry, int64_t step) {
  pb::Fault fault =
      MakeFault(pb::NON_FINITE, absl::StrCat("NaN or infinity appeared in ",
                                             entry.empty() ? "a tracked tensor" : Quoted(entry)));
  fault.set_step(std::max<int64_t>(step, 0));
  ReportFault(std::move(fault));
}

absl::Status Snapshotter::CheckFrozen() {
  frozen_checked_ = true;
  frozen_seconds_ = 0;
  if (tracked_.frozen().size() > 0) {
    const int64_t began_ns = MonotonicNanos();
    RETURN_IF_ERROR(device_->Synchronize());
    const int64_t idle_ns = MonotonicNanos();
    RETURN_IF_ERROR(frozen_.Check(device_->gpu()));
    // The host has lost its lead, so the GPU may idle for as long as the host needs for a step.
    const int64_t steps = std::max<int64_t>(id_.step() - last_check_step_, 1);
    frozen_seconds_ =
        std::min(Seconds(began_ns, idle_ns), Seconds(last_check_ns_, began_ns) / steps) +
        Seconds(idle_ns, MonotonicNanos());
  }
  frozen_.Save(device_->gpu(), link_.progress());
  last_check_ns_ = MonotonicNanos();
  last_check_step_ = id_.step();
  return absl::OkStatus();
}

absl::Status Snapshotter::Gather(pb::State& heading, bool may_skip) {
  heading.set_taken_unix_ms(absl::ToUnixMillis(absl::Now()));
  int64_t began_ns = MonotonicNanos();
  RETURN_IF_ERROR(tracked_.Refresh());
  id_ = heading.id();
  const int64_t spent_ns = MonotonicNanos() - began_ns;
  frozen_checked_ = false;
  if (!may_skip || !frozen_.settled()) RETURN_IF_ERROR(CheckFrozen());
  heading.set_frozen_id(frozen_.id());
  if (tracked_.shares_memory()) RETURN_IF_ERROR(AwaitQueued());  // That is the step's own time.
  began_ns = MonotonicNanos() - spent_ns;
  RETURN_IF_ERROR(tracked_.Gather());
  // Two messages in a row read as one.
  heading.SerializeToString(&description_);
  tracked_.changing().state.AppendToString(&description_);
  size_ = tracked_.size();
  size_.state_bytes = description_.size();
  gather_ns_ = MonotonicNanos() - began_ns;
  return absl::OkStatus();
}

absl::StatusOr<StateView> Snapshotter::LiveView(const pb::State& heading) {
  StateView view = tracked_.changing();
  view.state.MergeFrom(heading);
  ASSIGN_OR_RETURN(const std::vector<Scan> scans, ScanView(device_->gpu(), view));
  for (int i = 0; i < view.size(); ++i) {
    if (view.regions[i].watched && scans[i].non_finite != 0) {
      ReportNonFinite(view.state.entries(i).name(), heading.id().step() - 1);
    }
    view.regions[i].sum = scans[i].sum;
  }
  return view;
}

absl::Status Snapshotter::SaveFrozenAsItIs(pb::State& heading) {
  ASSIGN_OR_RETURN(const uint64_t id, frozen_.SaveAsItIs(device_->gpu(), link_.progress()));
  heading.set_frozen_id(id);
  heading.set_taken_unix_ms(absl::ToUnixMillis(absl::Now()));
  return absl::OkStatus();
}

absl::StatusOr<Slot*> Snapshotter::Take(Slot& slot, int64_t last_checkpoint_ns, Manner manner) {
  const uint64_t frozen_id = frozen_.id();
  if (!frozen_checked_) RETURN_IF_ERROR(CheckFrozen());
  if (frozen_.id() != frozen_id) return nullptr;

  const int64_t began_ns = MonotonicNanos();
  const Slot* outdated = table_.Occupant(slot);
  if (outdated == &slot) outdated = nullptr;

  SlotHeader::Label label{};
  label.ticket = NewTicket(link_);
  label.step = id_.step();
  label.lineage = id_.lineage();
  label.revision = id_.revision();
  label.taken_ns = began_ns;
  label.last_checkpoint_ns = last_checkpoint_ns;
  label.entries = size_.entries;
  label.device_bytes = size_.device_bytes;
  label.host_bytes = size_.host_bytes;
  label.state_bytes = size_.state_bytes;
  label.state_crc = static_cast<uint32_t>(absl::ComputeCrc32c(description_));
  table_.Discard(slot);
  slot.Relabel(label);
  if (manner == kForCheckpoint) slot.SetAwaitsSave(true);
  FillHostPart(slot);
  // Not the launches: a host that runs ahead waits there for the GPU, which is no cost of ours.
  const double host_seconds = Seconds(began_ns - gather_ns_, MonotonicNanos()) + frozen_seconds_;

  const bool on_gpu = slot.buffer() != nullptr;
  const bool overlap =
      manner == kOverlapped && !on_gpu && device_->gpu() != nullptr && !tracked_.shares_memory();
  RETURN_IF_ERROR(device_->QueueSnapshot(
      {tracked_.changing(), tracked_.version(), label.ticket, slot.pin(), &slot.header().commit,
       RecordsOf(slot.data()),
       on_gpu ? (*slot.buffer()->memory)->data() : slot.data() + slot.label().device_area, on_gpu,
       outdated != nullptr ? outdated->pin().ForGpu(&outdated->header().commit.mark) : 0,
       overlap}));
  table_.Begin(slot, Slot::kQueued);
  queued_.push_back({&slot, tracked_.entries_version(), began_ns, host_seconds, overlap});
  interval_.Taken(label.step, MonotonicNanos());
  // The host could otherwise write managed memory that the GPU has yet to read.
  if (tracked_.shares_memory()) RETURN_IF_ERROR(AwaitQueued());
  Poll();
  return &slot;
}

void Snapshotter::FillHostPart(Slot& slot) {
  const StateView& view = tracked_.changing();
  std::memcpy(slot.data() + slot.label().state_offset, description_.data(), description_.size());
  EntryRecord* records = RecordsOf(slot.data());
  for (int i = 0; i < view.size(); ++i) {
    const Region& region = view.regions[i];
    records[i] = {{}, region.offset, region.on_gpu};
    if (region.on_gpu || view.IsAlias(i)) continue;
    char* to = slot.data() + slot.label().host_area + region.offset;
    records[i].scan = CopyAndScan(region.data, to, region.bytes, region.mask);
    if (records[i].scan.non_finite != 0 && region.watched) {
      AwaitQueued().IgnoreError();  // A dead context would be the cause.
      ReportNonFinite(view.state.entries(i).name(), id_.step() - 1);
    }
    if (!region.watched) tracked_.Watch(i, records[i].scan.non_finite == 0);
  }
}

void Snapshotter::Poll(bool all_done) {
  while (!queued_.empty()) {
    const Queued queued = queued_.front();
    Slot& slot = *queued.slot;
    // Read before the marks: once the GPU is past it, a missing mark is lost for good.
    const bool passed = all_done || link_.progress().steps_done > slot.label().step;
    if (__atomic_load_n(&slot.header().commit.rejected, __ATOMIC_ACQUIRE) == slot.label().ticket) {
      ReportPoison(slot, queued.entries_version);
    }
    const bool marked = slot.IsMarked();
    if (!marked && !passed) return;

    queued_.pop_front();
    table_.End(slot, marked);
    if (marked) Committed(queued);
  }
}

void Snapshotter::Committed(const Queued& queued) {
  const Slot& slot = *queued.slot;
  if (queued.entries_version == tracked_.entries_version()) {
    const StateView& view = tracked_.changing();
    for (int i = 0; i < view.size(); ++i) {
      const Region& region = view.regions[i];
      if (!region.on_gpu || region.watched || view.IsAlias(i)) continue;
      tracked_.Watch(i, RecordsOf(slot.data())[i].scan.non_finite == 0);
    }
  }

  const Commit& commit = slot.header().commit;
  const bool by_gpu = device_->gpu() != nullptr;
  const double copy_seconds = by_gpu ? Seconds(commit.began_ns, commit.ended_ns) : 0;
  double held_seconds = copy_seconds;
  if (queued.overlap) {
    held_seconds =
        std::max(kLeastShareOfOverlap * copy_seconds,
                 commit.awaited_ns == 0 ? 0 : Seconds(commit.awaited_ns, commit.ended_ns));
  }
  if (std::exchange(timed_tier_, slot.tier()) != slot.tier()) interval_.Forget();
  interval_.Measured({slot.label().step, by_gpu ? commit.began_ns : queued.began_ns,
                      held_seconds + queued.host_seconds + (by_gpu ? kLaunchSeconds : 0)});

  // At powers of two, so that the journal stays small.
  if (++committed_; committed_ < 4 || (committed_ & (committed_ - 1)) != 0) return;
  link_.Note(slot.Timing(by_gpu ? copy_seconds : queued.host_seconds, interval_.every()));
}

void Snapshotter::ReportPoison(const Slot& slot, uint64_t entries_version) {
  const StateView& view = tracked_.changing();
  for (int i = 0; i < view.size() && entries_version == tracked_.entries_version(); ++i) {
    if (view.regions[i].watched && RecordsOf(slot.data())[i].scan.non_finite != 0) {
      ReportNonFinite(view.state.entries(i).name(), slot.label().step - 1);
    }
  }
  ReportNonFinite("", slot.label().step - 1);
}

absl::Status Snapshotter::DropUnfinishedOverlap() {
  ASSIGN_OR_RETURN(const bool dropped, device_->AbandonOverlap());
  if (!dropped) return absl::OkStatus();
  table_.End(*queued_.back().slot, false);
  queued_.pop_back();
  return absl::OkStatus();
}

absl::Status Snapshotter::AwaitQueued() {
  RETURN_IF_ERROR(DropUnfinishedOverlap());
  RETURN_IF_ERROR(device_->Synchronize());
  Poll(true);
  return absl::OkStatus();
}

}  // namespace relight
