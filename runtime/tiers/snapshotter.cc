#include "runtime/tiers/snapshotter.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/monotonic.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/snapshot/checksum.h"
#include "runtime/link/leave.h"
#include "runtime/state/transfer.h"

namespace relight {
namespace {

constexpr double kLaunchSeconds = 10e-6;
constexpr int64_t kUntilUpdate = std::numeric_limits<int64_t>::max();

bool IsRecord(SnapshotOrder::Late late) {
  return late == SnapshotOrder::kSummed || late == SnapshotOrder::kChecked;
}

bool IsChecked(SnapshotOrder::Late late) {
  return late == SnapshotOrder::kOverlapped || late == SnapshotOrder::kChecked;
}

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
  const int64_t checked_ns = MonotonicNanos();
  frozen_.Save(device_->gpu(), link_.progress());
  last_check_ns_ = MonotonicNanos();
  pacing_.budget.Spend(frozen_seconds_ + Seconds(checked_ns, last_check_ns_));
  last_check_step_ = id_.step();
  return absl::OkStatus();
}

absl::Status Snapshotter::Gather(pb::State& heading, bool may_skip) {
  RETURN_IF_ERROR(device_->AbandonOverlap());
  heading.set_taken_unix_ms(absl::ToUnixMillis(absl::Now()));
  int64_t began_ns = MonotonicNanos();
  RETURN_IF_ERROR(tracked_.Refresh());
  id_ = heading.id();
  const int64_t spent_ns = MonotonicNanos() - began_ns;
  frozen_checked_ = false;
  if (!may_skip || !frozen_.settled()) RETURN_IF_ERROR(CheckFrozen());
  heading.set_frozen_id(frozen_.ids().first);
  heading.set_own_frozen_id(frozen_.ids().second);
  if (tracked_.shares_memory()) RETURN_IF_ERROR(AwaitQueued());  // That is the step's own time.
  began_ns = MonotonicNanos() - spent_ns;
  RETURN_IF_ERROR(tracked_.Gather());
  // Two messages in a row read as one.
  if (!heading.SerializeToString(&description_) ||
      !tracked_.changing().state.AppendToString(&description_)) {
    return MisuseError("the description of the tracked state is beyond Protobuf's limit of 2 GiB");
  }
  size_ = tracked_.size();
  size_.state_bytes = description_.size();
  gather_seconds_ = Seconds(began_ns, MonotonicNanos());
  pacing_.budget.Spend(gather_seconds_);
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
  RETURN_IF_ERROR(frozen_.SaveAsItIs(device_->gpu(), link_.progress(), heading));
  heading.set_taken_unix_ms(absl::ToUnixMillis(absl::Now()));
  return absl::OkStatus();
}

absl::StatusOr<Slot*> Snapshotter::Take(Slot& slot, int64_t last_checkpoint_ns, Manner manner) {
  const bool overlapped = manner.overlapped && slot.tier() == pb::HOST;
  return Queue(table_, slot, size_, last_checkpoint_ns,
               overlapped ? SnapshotOrder::kOverlapped : SnapshotOrder::kCopied,
               manner.for_checkpoint, "");
}

SnapshotSize Snapshotter::RecordSize(std::string_view ending) const {
  return {size_.entries, tracked_.late_offset(), size_.host_bytes + ending.size(),
          size_.state_bytes};
}

absl::StatusOr<Slot*> Snapshotter::TakeRecord(SlotTable& records, Slot& slot,
                                              int64_t last_checkpoint_ns, std::string_view ending,
                                              bool checked) {
  return Queue(records, slot, RecordSize(ending), last_checkpoint_ns,
               checked ? SnapshotOrder::kChecked : SnapshotOrder::kSummed, false, ending);
}

absl::StatusOr<Slot*> Snapshotter::Queue(SlotTable& table, Slot& slot, const SnapshotSize& size,
                                         int64_t last_checkpoint_ns, SnapshotOrder::Late late,
                                         bool for_checkpoint, std::string_view ending) {
  const auto frozen_ids = frozen_.ids();
  if (!frozen_checked_) RETURN_IF_ERROR(CheckFrozen());
  if (frozen_.ids() != frozen_ids) return nullptr;

  const int64_t began_ns = MonotonicNanos();
  const Slot* outdated = table.Occupant(slot);
  if (outdated == &slot) outdated = nullptr;

  SlotHeader::Label label{};
  label.ticket = NewTicket(link_);
  label.step = id_.step();
  label.lineage = id_.lineage();
  label.revision = id_.revision();
  label.taken_ns = began_ns;
  label.last_checkpoint_ns = last_checkpoint_ns;
  label.entries = size.entries;
  label.device_bytes = size.device_bytes;
  label.host_bytes = size.host_bytes;
  label.state_bytes = size.state_bytes;
  label.state_crc = static_cast<uint32_t>(absl::ComputeCrc32c(description_));
  table.Discard(slot);
  slot.Relabel(label);
  if (for_checkpoint) slot.SetAwaitsSave(true);
  FillHostPart(slot, IsRecord(late));
  ending.copy(slot.data() + slot.label().host_area + size_.host_bytes, ending.size());
  // Not the launches: a host that runs ahead waits there for the GPU, which is no cost of ours.
  const double fill_seconds = Seconds(began_ns, MonotonicNanos());
  pacing_.budget.Spend(fill_seconds);

  const bool on_gpu = slot.buffer() != nullptr;
  RETURN_IF_ERROR(device_->QueueSnapshot(
      {tracked_.changing(), tracked_.version(), label.ticket, slot.pin(), &slot.header().commit,
       RecordsOf(slot.data()),
       on_gpu ? (*slot.buffer()->memory)->data() : slot.data() + slot.label().device_area, on_gpu,
       outdated != nullptr ? outdated->pin().ForGpu(&outdated->header().commit.mark) : 0, late}));
  table.Begin(slot, Slot::kQueued);
  queued_.push_back({&table, &slot, late, tracked_.entries_version(), began_ns,
                     gather_seconds_ + frozen_seconds_ + fill_seconds,
                     IsChecked(late) ? kUntilUpdate : label.step});
  if (!IsRecord(late)) pacing_.interval.Taken(label.step, MonotonicNanos());
  // The host could otherwise write managed memory that the GPU has yet to read.
  if (tracked_.shares_memory()) RETURN_IF_ERROR(AwaitQueued());
  Poll();
  return &slot;
}

void Snapshotter::FillHostPart(Slot& slot, bool is_record) {
  const StateView& view = tracked_.changing();
  std::memcpy(slot.data() + slot.label().state_offset, description_.data(), description_.size());
  EntryRecord* records = RecordsOf(slot.data());
  for (int i = 0; i < view.size(); ++i) {
    const Region& region = view.regions[i];
    records[i] = {{}, region.offset, region.on_gpu ? EntryRecord::kDevice : EntryRecord::kHost, 0};
    if (is_record && region.late)
      records[i] = {{}, Address(region.data), EntryRecord::kLeftOnGpu, 0};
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
  for (Queued& queued : queued_) {
    const bool awaits_update = &queued == &queued_.back() && device_->AwaitsUpdate();
    if (!awaits_update)
      queued.last_step = std::min(queued.last_step, link_.progress().host_step.load());
  }
  while (!queued_.empty()) {
    const Queued queued = queued_.front();
    Slot& slot = *queued.slot;
    const auto holds_ticket = [&](const uint64_t& field) {
      return __atomic_load_n(&field, __ATOMIC_ACQUIRE) == slot.label().ticket;
    };
    // Read before the marks: once the GPU is past it, a missing mark is lost for good.
    const bool passed = all_done || link_.progress().steps_done > queued.last_step ||
                        holds_ticket(slot.header().commit.checked);
    if (holds_ticket(slot.header().commit.rejected)) ReportPoison(slot, queued.entries_version);
    const bool marked = slot.IsMarked();
    if (!passed && (!marked || IsChecked(queued.late))) return;

    queued_.pop_front();
    queued.table->End(slot, marked);
    if (IsChecked(queued.late)) NoteEarlyChanges(slot);
    if (!IsRecord(queued.late)) failed_overlaps_ = marked ? 0 : failed_overlaps_ + 1;
    if (marked) Committed(queued);
    NoteCost(queued, marked);
  }
}

// By the slot's own names, since what is tracked may have changed meanwhile.
void Snapshotter::NoteEarlyChanges(const Slot& slot) {
  const SlotHeader::Label& label = slot.label();
  const EntryRecord* records = RecordsOf(slot.data());
  const auto changed = [](const EntryRecord& record) { return record.changed != 0; };
  pb::State state;
  if (std::none_of(records, records + label.entries, changed) ||
      !state.ParseFromArray(slot.data() + label.state_offset, label.state_bytes)) {
    return;
  }
  for (int i = 0; i < std::min<int>(state.entries_size(), label.entries); ++i) {
    if (changed(records[i])) tracked_.NoteEarlyChange(state.entries(i).name());
  }
}

void Snapshotter::Committed(const Queued& queued) {
  if (queued.entries_version != tracked_.entries_version()) return;
  const StateView& view = tracked_.changing();
  for (int i = 0; i < view.size(); ++i) {
    const Region& region = view.regions[i];
    if (!region.on_gpu || region.watched || view.IsAlias(i)) continue;
    tracked_.Watch(i, RecordsOf(queued.slot->data())[i].scan.non_finite == 0);
  }
}

void Snapshotter::NoteCost(const Queued& queued, bool committed) {
  const Slot& slot = *queued.slot;
  const Commit& commit = slot.header().commit;
  const bool by_gpu = device_->gpu() != nullptr;
  const double at_boundary =
      by_gpu ? Seconds(commit.began_ns, commit.ended_ns) + kLaunchSeconds : 0;
  const double held = at_boundary + Seconds(commit.awaited_ns, commit.checked_ns);
  pacing_.budget.Spend(held);
  if (!committed) return;
  if (commit.checked_ns != 0) {
    pacing_.measures.before_update = Seconds(commit.began_ns, commit.awaited_ns);
  }
  if (IsRecord(queued.late))
    return pacing_.NoteRecord(queued.began_ns, at_boundary + queued.host_seconds);

  Interval& interval = pacing_.interval;
  if (std::exchange(timed_tier_, slot.tier()) != slot.tier()) interval.Forget();
  interval.Measured(
      {slot.label().step, by_gpu ? commit.began_ns : queued.began_ns, held + queued.host_seconds});
  // At powers of two, so that the journal stays small.
  if (++committed_; committed_ < 4 || (committed_ & (committed_ - 1)) != 0) return;
  link_.Note(slot.Timing(by_gpu ? held : queued.host_seconds, interval.every()));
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

absl::Status Snapshotter::AwaitQueued() {
  RETURN_IF_ERROR(device_->AbandonOverlap());
  RETURN_IF_ERROR(device_->Synchronize());
  Poll(true);
  return absl::OkStatus();
}

}  // namespace relight
