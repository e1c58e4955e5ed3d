#include "runtime/tiers/pacing.h"

#include <algorithm>

namespace relight {
namespace {

// In bytes a second, until they are measured.
constexpr double kGpuRate = 1e12;
constexpr double kLinkRate = 25e9;
constexpr double kHostRate = 5e9;
constexpr double kDiskRate = 1e9;
constexpr double kSlowestDiskRate = 1e7;

constexpr double kBriefSeconds = 0.05;  // So little is not worth leaving a run unprotected for.
constexpr double kRecordShare = 0.9;
// With nothing else in memory, a record before half of the updates is better than none.
constexpr double kLoneRecordShare = 2 * kRecordShare;
constexpr size_t kRecordSamples = 3;
constexpr size_t kLeastRecordSamples = 2;
constexpr int64_t kMeasureAgainNs = 600'000'000'000;
constexpr double kRecordsInReserve = 2;  // So that a snapshot takes no record's turn.
constexpr double kSmallDebtSeconds = 0.3;
// After so long without a checkpoint, the next has the first claim on the budget.
constexpr double kClaimSeconds = 300;
constexpr double kLongestClaimSeconds = 3600;

double SecondsSinceCheckpoint(const Pacing::Boundary& at) {
  return (at.now_ns - at.last_checkpoint_ns) * 1e-9;
}

}  // namespace

Pacing::Pacing(const pb::Options& options, const pb::ToWorker::Plan& plan, int64_t first_step)
    : interval(options.snapshot_every(), options.overhead_percent() / 100, first_step),
      budget(options.overhead_percent() / 100, plan.credit_ns() * 1e-9),
      fixed_every_(options.snapshot_every()),
      fixed_checkpoints_(options.checkpoint_every() > 0 || options.checkpoint_seconds() > 0),
      share_(options.overhead_percent() / 100) {
  if (plan.write_ns() > 0) measures.write = plan.write_ns() * 1e-9;
}

double Pacing::WriteSeconds(const SnapshotSize& size) const {
  const double bytes = size.device_bytes + size.host_bytes;
  return std::min(measures.write.value_or(bytes / kDiskRate), 1 + bytes / kSlowestDiskRate);
}

double Pacing::SnapshotSeconds(const Boundary& at, bool overlapped) const {
  const double on_host = at.size.host_bytes / kHostRate;
  if (at.tier == pb::DEVICE) return on_host + at.size.device_bytes / kGpuRate;
  const double copy = at.size.device_bytes / measures.link_rate.value_or(kLinkRate);
  if (!overlapped || record_seconds_.empty()) return on_host + copy;
  // It is summed at both ends.
  return 2 * RecordSeconds() + std::max(copy - measures.before_update.value_or(0), 0.0);
}

// Right after an update the state has no gradients, and a copy has longest to hide.
bool Pacing::WaitsForUpdate(const Boundary& at) const {
  return at.tier == pb::HOST && at.update_is_coming && !at.follows_update &&
         SnapshotSeconds(at, false) > kBriefSeconds;
}

double Pacing::NextSnapshotSeconds(const Boundary& at) const {
  const double estimate = SnapshotSeconds(at, at.update_is_coming && at.step_follows);
  const double usual = interval.cost().value_or(estimate);
  return at.update_is_coming && !at.step_follows ? std::max(usual, estimate) : usual;
}

bool Pacing::Affords(const Boundary& at) const {
  const double seconds = NextSnapshotSeconds(at);
  if (RecordsPay(at) && budget.credit() > -kSmallDebtSeconds) {
    return budget.credit() >= seconds + kRecordsInReserve * RecordSeconds();
  }
  if (budget.credit() >= seconds) return true;
  // Whatever else has spent the credit, snapshots go on at half their rate.
  return interval.cost() ? interval.IsOverdue(at.now_ns, seconds) : seconds <= kBriefSeconds;
}

bool Pacing::SnapshotIsDue(const Boundary& at) const {
  if (!interval.Due(at.step, at.now_ns)) return false;
  return fixed_every_ > 0 || at.tier == pb::DISK || (!WaitsForUpdate(at) && Affords(at));
}

bool Pacing::AllowsCheckpoint(const Boundary& at) const {
  if (fixed_checkpoints_) return true;
  if (at.tier == pb::DISK) {
    const double seconds = WriteSeconds(at.size);
    return seconds <= std::max(kBriefSeconds, budget.credit()) ||
           SecondsSinceCheckpoint(at) > kLongestClaimSeconds + seconds / budget.rate();
  }
  return fixed_every_ > 0 ||
         SecondsSinceCheckpoint(at) > kClaimSeconds + NextSnapshotSeconds(at) / budget.rate() ||
         (!WaitsForUpdate(at) && Affords(at));
}

bool Pacing::RecordsPay(const Boundary& at) const {
  if (!at.can_record || at.tier == pb::DEVICE) return false;
  if (fixed_every_ > 0) return at.tier == pb::DISK && at.step % fixed_every_ == 0;
  if (record_seconds_.size() < kLeastRecordSamples || at.update_seconds == 0) return was_rescued;
  const double allowed = share_ * at.update_seconds;
  if (at.tier == pb::DISK) return RecordSeconds() <= kLoneRecordShare * allowed;
  // A host snapshot after each update is better still: it also outlives a crash or a kill.
  return RecordSeconds() <= kRecordShare * allowed &&
         (!interval.cost() || !interval.FitsIn(at.update_seconds));
}

// Records have had as long as it will take to pay for it.
bool Pacing::CheckpointClaims(const Boundary& at) const {
  const double to_pay = WriteSeconds(at.size) / budget.rate();
  return at.tier == pb::DISK && !fixed_checkpoints_ &&
         SecondsSinceCheckpoint(at) > std::clamp(to_pay, kClaimSeconds, kLongestClaimSeconds);
}

bool Pacing::RecordIsDue(const Boundary& at) const {
  if (!at.follows_update || !RecordsPay(at)) return false;
  if (fixed_every_ > 0) return true;
  return !CheckpointClaims(at) && budget.credit() >= (was_rescued ? -kSmallDebtSeconds : 0);
}

bool Pacing::LacksMeasures(const Boundary& at) const {
  if (!at.can_record || !at.follows_update || at.tier == pb::DEVICE || fixed_every_ > 0)
    return false;
  return record_seconds_.size() < kLeastRecordSamples ||
         at.now_ns - last_record_ns_ > kMeasureAgainNs;
}

void Pacing::NoteRecord(int64_t now_ns, double seconds) {
  last_record_ns_ = now_ns;
  record_seconds_.push_back(seconds);
  if (record_seconds_.size() > kRecordSamples) record_seconds_.pop_front();
}

double Pacing::RecordSeconds() const {
  return record_seconds_.empty()
             ? 0
             : *std::min_element(record_seconds_.begin(), record_seconds_.end());
}

}  // namespace relight
