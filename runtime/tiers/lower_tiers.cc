#include "runtime/tiers/lower_tiers.h"

#include <utility>

#include "absl/time/clock.h"
#include "base/message.h"
#include "base/monotonic.h"
#include "base/status_macros.h"
#include "runtime/save/write_checkpoint.h"
#include "runtime/slots/host_copy.h"

namespace relight {
namespace {

constexpr uint64_t kQuickToPrepare = 16 << 20;

// While one lives, the supervisor starts no save of its own.
class DiskWriterLock {
 public:
  explicit DiskWriterLock(SharedProgress& progress) : writer_(progress.disk_writer) {
    for (uint32_t seen = writer_; seen == SharedProgress::kHelper ||
                                  !writer_.compare_exchange_strong(seen, SharedProgress::kWorker);
         seen = writer_) {
      absl::SleepFor(absl::Milliseconds(5));
    }
  }
  DiskWriterLock(const DiskWriterLock&) = delete;
  DiskWriterLock& operator=(const DiskWriterLock&) = delete;
  ~DiskWriterLock() { writer_ = SharedProgress::kNobody; }

 private:
  std::atomic<uint32_t>& writer_;
};

}  // namespace

LowerTiers::LowerTiers(Link& link, const std::unique_ptr<Device>& device, SlotPool& pool,
                       Schedule& schedule, Store& store, const pb::History& history,
                       bool disk_is_good)
    : link_(link),
      device_(device),
      pool_(pool),
      schedule_(schedule),
      store_(store),
      history_(history),
      disk_is_good_(disk_is_good) {}

void LowerTiers::Collect() {
  background_.Collect(false);
  while (!unanswered_.empty()) {
    const std::optional<pb::ToWorker::Saved> saved = link_.TakeSaved(false);
    if (!saved) return;
    Answered(*saved);
  }
}

void LowerTiers::AwaitDisk() {
  AwaitBackground();
  while (!unanswered_.empty()) Answered(*link_.TakeSaved(true));
}

absl::Status LowerTiers::Prepare(Slot& slot, const SnapshotSize& size, Gpu* gpu) {
  return slot.Prepare(size, gpu, [this] { return background_.go_on(); });
}

bool LowerTiers::IsQuicklyReady(const Slot& slot, const SnapshotSize& size) const {
  return slot.IsPrepared(size, device_->gpu()) || slot.LayoutFor(size).end <= kQuickToPrepare;
}

bool LowerTiers::MakeReady(Slot& slot, const SnapshotSize& size) {
  Gpu* gpu = device_->gpu();
  if (IsQuicklyReady(slot, size)) {
    const absl::Status prepared = Prepare(slot, size, gpu);
    if (!prepared.ok()) Unusable(slot, prepared);
    return prepared.ok();
  }
  ++slot.holds;
  background_.Queue([this, &slot, size, gpu] { return Prepare(slot, size, gpu); },
                    [this, &slot](const absl::Status& prepared) {
                      --slot.holds;
                      if (!prepared.ok()) Unusable(slot, prepared);
                    });
  return false;
}

void LowerTiers::Unusable(Slot& slot, const absl::Status& why) {
  Say("cannot pin memory for a snapshot, so a lower tier serves: ", why.message());
  slot.Retire();
  pool_.StopGrowing(slot.tier());
}

void LowerTiers::Demote(Slot& from, Slot& to, bool and_save) {
  ++from.holds;
  ++to.holds;
  to.content = Slot::kComing;
  if (and_save) BeginSave(from);
  const auto prepared = std::make_shared<absl::Status>();
  auto work = [this, &from, &to, and_save, prepared, gpu = device_->gpu()]() -> absl::Status {
    RETURN_IF_ERROR(*prepared = Prepare(to, from.size(), gpu));
    RETURN_IF_ERROR(AwaitMark(from, [this] { return background_.go_on(); }));
    const int64_t began_ns = MonotonicNanos();
    RETURN_IF_ERROR(CopyToHost(from, to, *gpu));
    if (++demotions_; (demotions_ & (demotions_ - 1)) == 0) {
      pb::FromWorker note;
      note.mutable_timing()->set_tier(pb::HOST);
      note.mutable_timing()->set_bytes(from.label().device_bytes + from.label().host_bytes);
      note.mutable_timing()->set_seconds((MonotonicNanos() - began_ns) * 1e-9);
      link_.Note(note);
    }
    if (!and_save) return absl::OkStatus();
    from.SetAwaitsSave(false);
    AskForSave(to);
    return absl::OkStatus();
  };
  background_.Queue(work, [this, &from, &to, and_save, prepared](const absl::Status& status) {
    --from.holds;
    --to.holds;
    to.content = status.ok() ? Slot::kGood : Slot::kEmpty;
    if (!prepared->ok()) {
      Unusable(to, *prepared);
      if (and_save) Save(from);
    } else if (and_save) {
      Handed(status, &to);
    }
  });
}

void LowerTiers::Save(Slot& slot) {
  BeginSave(slot);
  const bool by_supervisor = slot.tier() == pb::HOST;
  if (by_supervisor && slot.content == Slot::kGood) {
    AskForSave(slot);
    return Handed(absl::OkStatus(), &slot);
  }
  ++slot.holds;
  // With no room in host memory this process writes: a helper would need a context of its own.
  auto work = [this, &slot, by_supervisor, history = history_]() -> absl::Status {
    RETURN_IF_ERROR(AwaitMark(slot, [this] { return background_.go_on(); }));
    if (by_supervisor) {
      AskForSave(slot);
      return absl::OkStatus();
    }
    const DiskWriterLock lock(link_.progress());
    const int64_t began_ns = MonotonicNanos();
    RETURN_IF_ERROR(WriteCheckpoint(store_, history, slot));
    own_write_seconds_ = (MonotonicNanos() - began_ns) * 1e-9;
    SayWritten(slot.state());
    slot.SetAwaitsSave(false);
    return absl::OkStatus();
  };
  background_.Queue(work, [this, &slot, by_supervisor](const absl::Status& status) {
    --slot.holds;
    Handed(status, by_supervisor ? &slot : nullptr);
  });
}

void LowerTiers::InheritSave(Slot* slot) {
  disk_busy_ = true;
  Handed(absl::OkStatus(), slot);
}

absl::Status LowerTiers::Write(StateView view) {
  const pb::StateId id = view.state.id();
  disk_busy_ = true;
  const DiskWriterLock lock(link_.progress());
  const int64_t began_ns = MonotonicNanos();
  schedule_.Begun(began_ns);
  const absl::Status written = WriteCheckpoint(store_, history_, std::move(view), device_->gpu());
  if (written.ok()) SayWritten(id);
  own_write_seconds_ = (MonotonicNanos() - began_ns) * 1e-9;
  Handed(written, nullptr);
  return written;
}

void LowerTiers::BeginSave(Slot& slot) {
  disk_busy_ = true;
  schedule_.Begun(MonotonicNanos());
  slot.SetAwaitsSave(true);
}

void LowerTiers::AskForSave(Slot& slot) {
  pb::FromWorker note;
  note.mutable_save()->set_slot(slot.id());
  link_.Note(note);
}

void LowerTiers::SayWritten(const pb::StateId& id) {
  pb::FromWorker note;
  *note.mutable_wrote()->mutable_id() = id;
  link_.Note(note);
}

void LowerTiers::Handed(const absl::Status& status, Slot* saving) {
  if (!status.ok()) {
    if (!absl::IsAborted(status)) Say("warning: could not write a checkpoint: ", status.message());
    disk_busy_ = false;
    schedule_.Ended(false, 0, MonotonicNanos());
    return;
  }
  unanswered_[saving != nullptr ? saving->id() : 0] = saving;
  if (saving != nullptr) ++saving->holds;
}

void LowerTiers::Answered(const pb::ToWorker::Saved& saved) {
  const auto asked = unanswered_.extract(saved.slot());
  if (!asked) return;  // A predecessor's.
  if (Slot* slot = asked.mapped()) {
    --slot->holds;
    slot->SetAwaitsSave(false);
    if (saved.damaged()) {
      slot->Unmark();
      if (slot->content == Slot::kGood) slot->content = Slot::kEmpty;
    }
  }
  disk_busy_ = !unanswered_.empty();
  disk_is_good_ |= saved.ok();
  const double seconds = saved.seconds() + (saved.slot() == 0 ? own_write_seconds_ : 0);
  schedule_.Ended(saved.ok(), seconds, MonotonicNanos());
}

}  // namespace relight
