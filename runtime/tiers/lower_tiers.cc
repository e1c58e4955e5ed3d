#include "runtime/tiers/lower_tiers.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "base/message.h"
#include "base/monotonic.h"
#include "base/status_macros.h"
#include "runtime/save/write_checkpoint.h"

namespace relight {
namespace {

constexpr uint64_t kQuickToPrepare = 16 << 20;
// Pieces that are pinned back to back keep all of the trainer's launches out of the driver.
constexpr absl::Duration kPinPause = absl::Milliseconds(4);
constexpr double kLongestPinSeconds = 0.005;  // Beyond that, it was the pin that waited.

// While the result lives, the supervisor starts no save of its own.
auto LockDiskWriter(std::atomic<uint32_t>& writer) {
  uint32_t seen = writer;
  while (seen == SharedProgress::kHelper ||
         !writer.compare_exchange_strong(seen, SharedProgress::kWorker)) {
    absl::SleepFor(absl::Milliseconds(5));
    seen = writer;
  }
  return absl::Cleanup([&writer] { writer = SharedProgress::kNobody; });
}

}  // namespace

LowerTiers::LowerTiers(Link& link, const std::unique_ptr<Device>& device, SlotTable& table,
                       SlotPool& pool, Schedule& schedule, Store& store, const pb::History& history,
                       const pb::ToWorker::Plan& plan, bool disk_is_good)
    : link_(link),
      device_(device),
      table_(table),
      pool_(pool),
      schedule_(schedule),
      store_(store),
      history_(history),
      disk_is_good_(disk_is_good),
      awaits_disk_idle_(plan.disk_busy()) {
  for (const pb::Slot& described : plan.slots()) {
    if (!described.being_saved()) continue;
    for (Slot* slot : table.Select([&](const Slot& one) { return one.id() == described.id(); })) {
      HandOver(absl::OkStatus(), slot);
    }
  }
}

void LowerTiers::AwaitBackground() {
  awaited_ = true;
  background_.Collect(true);
  awaited_ = false;
}

void LowerTiers::Report(Budget& budget, int64_t now_ns) {
  budget.AtBoundary(now_ns, {!idle(), intruded_ns_ * 1e-9});
  // A save that waits for the pin holds a device buffer.
  pin_share_ =
      source_ == nullptr && budget.background_is_felt() && budget.credit() < 0 ? budget.rate() : 1;
}

void LowerTiers::PauseAfterPin(double seconds) {
  seconds = std::min(seconds, kLongestPinSeconds);
  intruded_ns_ += seconds * 1e9;
  const int64_t began_ns = MonotonicNanos();
  while (!awaited_ && go_on_() && (MonotonicNanos() - began_ns) * 1e-9 * pin_share_ < seconds) {
    absl::SleepFor(kPinPause);
  }
}

void LowerTiers::Collect(bool wait) {
  wait ? AwaitBackground() : background_.Collect(false);
  while (awaits_supervisor()) {
    const std::optional<pb::ToWorker> answer = link_.TakeSaveAnswer(wait);
    if (!answer) return;
    Answered(*answer);
  }
}

Slot* LowerTiers::NextToSave() const {
  return table_.NextToSave([&](const Slot& slot) {
    return &slot != source_.get() && read_by_supervisor_.count(slot.id()) == 0;
  });
}

bool LowerTiers::IsQuicklyReady(const Slot& slot, const SnapshotSize& size) const {
  return slot.IsPrepared(size, device_->gpu()) || slot.LayoutFor(size).end <= kQuickToPrepare;
}

bool LowerTiers::MakeReady(Slot& slot, const SnapshotSize& size) {
  if (!IsQuicklyReady(slot, size)) {
    PrepareInBackground(slot, size);
    return false;
  }
  const absl::Status prepared = slot.Prepare(size, device_->gpu(), go_on_);
  RetireIfUnprepared(slot, prepared);
  return prepared.ok();
}

void LowerTiers::PrepareInBackground(Slot& slot, const SnapshotSize& size) {
  background_.Queue(
      [this, &slot, size, gpu = device_->gpu()] {
        return slot.Prepare(size, gpu, go_on_, [this](double seconds) { PauseAfterPin(seconds); });
      },
      [this, lease = table_.Lease(&slot)](const absl::Status& prepared) {
        RetireIfUnprepared(*lease, prepared);
      });
}

void LowerTiers::RetireIfUnprepared(Slot& slot, const absl::Status& prepared) {
  if (prepared.ok()) return;
  Say("cannot pin memory for a snapshot, so a lower tier serves: ", prepared.message());
  slot.Retire();
  pool_.StopGrowing(slot.tier());
}

void LowerTiers::CopyToHost(Slot& from, Slot& to, bool and_save) {
  if (and_save) BeginSave(from);
  PrepareInBackground(to, from.size());
  table_.Begin(to, Slot::kFilling);
  auto work = [this, from = table_.Lease(&from), &to, and_save, gpu = device_->gpu()] {
    if (!to.IsPrepared(from->size(), gpu)) return absl::AbortedError("the slot is not pinned");
    RETURN_IF_ERROR(from->AwaitMark(go_on_));
    const int64_t began_ns = MonotonicNanos();
    RETURN_IF_ERROR(to.CopyFrom(*from, *gpu));
    intruded_ns_ += MonotonicNanos() - began_ns;
    if (++host_copies_; (host_copies_ & (host_copies_ - 1)) == 0) {
      link_.Note(to.Timing((MonotonicNanos() - began_ns) * 1e-9, /*every_steps=*/0));
    }
    if (!and_save) return absl::OkStatus();
    from->SetAwaitsSave(false);  // The copy has the flag now.
    AskSupervisor(to);
    return absl::OkStatus();
  };
  background_.Queue(std::move(work),
                    [this, to = table_.Lease(&to), and_save](const absl::Status& status) {
                      table_.End(*to, status.ok());
                      if (and_save) HandOver(status, to.get());
                    });
}

void LowerTiers::Save(Slot& slot) {
  BeginSave(slot);
  // With no room in host memory this process writes: a helper would need a context of its own.
  Slot* read = slot.tier() == pb::HOST ? &slot : nullptr;
  if (read != nullptr && slot.good()) {
    AskSupervisor(slot);
    return HandOver(absl::OkStatus(), read);
  }
  auto work = [this, &slot, history = history_]() -> absl::Status {
    RETURN_IF_ERROR(slot.AwaitMark(go_on_));
    if (slot.tier() == pb::HOST) {
      AskSupervisor(slot);
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(StateView view, slot.View());
    RETURN_IF_ERROR(WriteHere(history, std::move(view), slot.gpu()));
    slot.SetAwaitsSave(false);
    return absl::OkStatus();
  };
  background_.Queue(work, [this, read](const absl::Status& status) { HandOver(status, read); });
}

absl::Status LowerTiers::Write(StateView view) {
  schedule_.Begun(MonotonicNanos());
  const absl::Status written = WriteHere(history_, std::move(view), device_->gpu());
  HandOver(written, nullptr);
  return written;
}

void LowerTiers::BeginSave(Slot& slot) {
  source_ = table_.Lease(&slot);
  schedule_.Begun(MonotonicNanos());
  slot.SetAwaitsSave(true);
}

void LowerTiers::AskSupervisor(const Slot& slot) {
  pb::FromWorker note;
  note.mutable_save()->set_slot(slot.id());
  link_.Note(note);
}

absl::Status LowerTiers::WriteHere(const pb::History& history, StateView view, Gpu* gpu) {
  pb::FromWorker note;
  *note.mutable_wrote()->mutable_id() = view.state.id();
  const auto lock = LockDiskWriter(link_.progress().disk_writer);
  const int64_t began_ns = MonotonicNanos();
  RETURN_IF_ERROR(WriteCheckpoint(store_, history, std::move(view), gpu));
  link_.Note(note);  // Without a supervisor this prunes and mirrors, which counts too.
  own_write_seconds_ = (MonotonicNanos() - began_ns) * 1e-9;
  return absl::OkStatus();
}

void LowerTiers::HandOver(const absl::Status& status, Slot* read) {
  const SlotLease source = std::move(source_);
  if (status.ok() && read != nullptr) {
    read_by_supervisor_[read->id()] = table_.Lease(read);
  } else if (status.ok()) {
    awaits_disk_idle_ = true;
  } else {
    schedule_.Ended(false, 0, MonotonicNanos());
    // The disk was not tried, so the snapshot, if it counts, stays flagged for another try.
    if (absl::IsAborted(status)) return;
    Say("warning: could not write a checkpoint: ", status.message());
    if (source != nullptr) source->SetAwaitsSave(false);
  }
}

void LowerTiers::Answered(const pb::ToWorker& answer) {
  const auto ended = [this](bool ok, double seconds) {
    disk_is_good_ |= ok;
    schedule_.Ended(ok, seconds, MonotonicNanos());
  };
  // What this run does not await is an answer to a predecessor.
  if (answer.has_disk_idle()) {
    if (!std::exchange(awaits_disk_idle_, false)) return;
    ended(answer.disk_idle().ok(), answer.disk_idle().seconds() + own_write_seconds_);
  } else if (const auto read = read_by_supervisor_.extract(answer.saved().slot())) {
    read.mapped()->SetAwaitsSave(false);
    found_damage_ |= answer.saved().damaged();
    if (answer.saved().damaged()) table_.Discard(*read.mapped());
    ended(answer.saved().ok(), answer.saved().seconds());
  }
}

}  // namespace relight
