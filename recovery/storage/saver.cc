#include "recovery/storage/saver.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "absl/algorithm/container.h"
#include "base/error.h"
#include "checkpoint/store/lineage.h"
#include "proto/json.h"

namespace relight {
namespace {

constexpr std::array<absl::Duration, 2> kRetryWaits = {absl::Milliseconds(500), absl::Seconds(2)};
constexpr absl::Duration kBaseLimit = absl::Minutes(10);
// Between looks for what other machines write.
constexpr absl::Duration kShortestPause = absl::Milliseconds(100);
constexpr absl::Duration kLongestPause = absl::Seconds(5);
constexpr absl::Duration kLongWait = absl::Minutes(1);
constexpr uint64_t kSlowestBytesPerSecond = 2'000'000;

}  // namespace

void Saver::Save(uint64_t slot, int rank) {
  if (awaited_.emplace(slot, rank).second) Add({Job::kWriteOne, {slot}});
}

bool Saver::HandOver(uint64_t slot, int rank) {
  if (IsSaving(slot)) awaited_.emplace(slot, rank);
  return IsSaving(slot);
}

void Saver::Commit() {
  if (jobs_.size() < 2 || !IsCommitting()) Add({Job::kCommit});
}

void Saver::SetRanks(int count, const std::vector<int>& local,
                     const pb::FromWorker::Restored& restored) {
  ranks_.reset();
  if (count == 1) return;
  ranks_.emplace();
  ranks_->set_job_id(restored.job_id());
  ranks_->set_count(count);
  ranks_->mutable_local()->Add(local.begin(), local.end());
  ranks_->set_commits(run_.machine() == 0);
  ranks_->set_finished(restored.finished());
}

void Saver::CommitParts(const Done& done) {
  if (!ranks_) return done(absl::OkStatus());
  if (waiting_since_ns_) Commit();
  committed_ = loop_.When([this] { return !IsCommitting() || stop_.requested(); },
                          [done] { done(absl::OkStatus()); });
}

void Saver::SaveNewest() {
  const bool was_idle = jobs_.empty();
  QueueStepsToKeep();
  if (was_idle && !jobs_.empty()) StartFirst();
  const size_t before = jobs_.size();
  StartFlush();
  if (jobs_.size() > before) jobs_.back().failures = kRetryWaits.size();
}

void Saver::NoteFinished() {
  if (ranks_) ranks_->set_finished(true);
  StartFlush();
}

// Oldest first, since nothing is written behind the newest checkpoint.
void Saver::QueueStepsToKeep() {
  const int64_t every = run_.options().keep_every();
  const std::optional<pb::StateId> saved = on_disk();
  std::multimap<int64_t, uint64_t> slots_by_step;
  for (const auto& [id, state] : slots_.Committed(run_.history())) {
    const bool may_be_kept =
        (every > 0 && state.step() % every == 0) || !run_.options().keep_best().empty();
    if (may_be_kept && (!saved || Newer(state, *saved)) && slots_.AwaitsSave(id) && !IsSaving(id)) {
      slots_by_step.emplace(state.step(), id);
    }
  }
  for (const auto& [step, id] : slots_by_step) jobs_.push_back({Job::kWriteOne, {id}});
}

void Saver::StartFlush() {
  const std::optional<pb::StateId> saved = on_disk();
  std::vector<uint64_t> ids;
  bool needed = waiting_since_ns_.has_value();
  for (const auto& [id, state] : slots_.Committed(run_.history())) {
    ids.push_back(id);
    needed |= !saved || Newer(state, *saved);
  }
  if (needed) Add({Job::kWriteNewest, std::move(ids)});
}

void Saver::Flush(const Done& done) {
  // The flush makes up for a job that is only waiting, but not for a step to keep, nor for
  // one rank's part of a checkpoint that the others have written.
  if (!ranks_) jobs_.resize(helper_.running() ? 1 : 0);
  awaited_.clear();
  QueueStepsToKeep();
  retry_ = {};
  for (Job& job : jobs_) job.failures = kRetryWaits.size();
  if (!jobs_.empty() && !helper_.running()) StartFirst();
  const auto idle = [this] { return jobs_.empty() || stop_.at_once(); };
  flushed_ = loop_.When(idle, [this, idle, done] {
    if (jobs_.empty()) {
      last_error_.clear();
      StartFlush();
    }
    flushed_ = loop_.When(idle, [this, done] {
      next_look_ = {};
      done(FlushResult());
    });
  });
}

absl::Status Saver::FlushResult() const {
  if (!jobs_.empty()) return absl::CancelledError("the save was interrupted");
  if (last_error_.empty()) return absl::OkStatus();
  const std::optional<pb::StateId> saved = on_disk();
  return StorageError(
      absl::StrCat("could not save the newest state: ", last_error_, "\n",
                   saved      ? absl::StrCat("the newest checkpoint is of step ", saved->step())
                   : on_disk_ ? "only checkpoints from before the last rollback are on disk"
                              : "no checkpoint is on disk"));
}

bool Saver::IsSaving(uint64_t slot) const {
  return absl::c_any_of(jobs_,
                        [&](const Job& job) { return absl::c_linear_search(job.slots, slot); });
}

bool Saver::IsCommitting() const {
  return absl::c_any_of(jobs_, [](const Job& job) { return job.kind == Job::kCommit; });
}

std::optional<pb::StateId> Saver::on_disk() const {
  if (on_disk_ && IsAbandoned(run_.history(), *on_disk_)) return std::nullopt;
  return on_disk_;
}

absl::Duration Saver::time_limit() const {
  return kBaseLimit + absl::Seconds(state_bytes_ / kSlowestBytesPerSecond);
}

void Saver::Add(Job job) {
  jobs_.push_back(std::move(job));
  if (jobs_.size() == 1) StartFirst();
}

void Saver::StartFirst() {
  pb::HelperRequest request;
  pb::SaveJob& job = *request.mutable_save();
  *job.mutable_options() = run_.options();
  *job.mutable_history() = run_.history();
  job.set_prune(callbacks_.may_prune());
  if (ranks_) *job.mutable_ranks() = *ranks_;
  // So long may a flush wait for other machines.
  const absl::Duration grace = std::min(stop_.grace(), stop_.grace_left());
  job.mutable_options()->set_grace(absl::ToDoubleSeconds(grace));
  job.set_flush(jobs_.front().kind == Job::kWriteNewest);
  const std::vector<int> descriptors = slots_.Describe(jobs_.front().slots, *job.mutable_slots());
  helper_.Start(request, descriptors, time_limit(),
                [this](const pb::HelperReply& reply) { Finish(reply); });
}

void Saver::Finish(const pb::HelperReply& reply) {
  last_error_ = reply.error();
  const std::optional<pb::StateId> before = on_disk();
  // The job looks only at the run directory, and a full disk sends a checkpoint to the mirror.
  const bool newest_is_mirrored =
      before && !run_.options().mirror().empty() && Newer(*before, reply.saved().newest_on_disk());
  if (reply.saved().has_newest_on_disk() && !newest_is_mirrored)
    on_disk_ = reply.saved().newest_on_disk();
  if (last_error_.empty()) {
    RecordSuccess(reply, on_disk_ && (!before || Newer(*on_disk_, *before)));
    WatchOtherMachines(reply.saved().waits_for());
  } else if (RetryLater(reply)) {
    return;
  }
  const Job job = std::move(jobs_.front());
  jobs_.pop_front();
  Answer(job, reply.saved());
  if (!jobs_.empty()) StartFirst();
}

void Saver::Answer(const Job& job, const pb::SaveResult& result) {
  const double seconds = absl::ToDoubleSeconds(helper_.elapsed());
  for (const uint64_t slot : job.slots) {
    if (IsSaving(slot) || awaited_.count(slot) == 0) continue;
    pb::ToWorker::Saved saved;
    saved.set_slot(slot);
    saved.set_damaged(absl::c_linear_search(result.damaged_slots(), slot));
    saved.set_ok(last_error_.empty() && !saved.damaged());
    saved.set_seconds(seconds);
    callbacks_.on_slot_free(awaited_.extract(slot).mapped(), saved);
  }
  // A lone worker may write again only when no helper is left to sweep. Ranks write where no sweep
  // goes.
  const bool parts_committed = ranks_ && job.kind == Job::kCommit && !IsCommitting();
  if (busy() && !parts_committed) return;
  pb::ToWorker::DiskIdle idle;
  idle.set_ok(last_error_.empty() && (parts_committed || on_disk()));
  idle.set_seconds(seconds);
  callbacks_.on_disk_idle(idle);
}

void Saver::RecordSuccess(const pb::HelperReply& reply, bool advanced) {
  const bool wrote = reply.saved().has_written();
  const bool others_wrote = ranks_ ? advanced : jobs_.front().kind == Job::kCommit;
  if (!on_disk_ || !(wrote || others_wrote)) return;
  if (wrote) last_duration_ = helper_.elapsed() * (ranks_ ? ranks_->local_size() : 1);
  pb::Event event;
  pb::Event::Saved& saved = *event.mutable_saved();
  *saved.mutable_id() = *on_disk_;
  saved.set_bytes(reply.saved().bytes());
  saved.set_seconds(absl::ToDoubleSeconds(helper_.elapsed()));
  *saved.mutable_kept() = reply.kept_steps();
  events_.Record(std::move(event));
  callbacks_.on_new_checkpoint();
}

void Saver::WatchOtherMachines(const std::string& waits_for) {
  next_look_ = {};
  if (waits_for.empty() || !ranks_ || ranks_->local_size() == ranks_->count()) {
    waiting_since_ns_.reset();
    wait_told_ = false;
    return;
  }
  if (!waiting_since_ns_) waiting_since_ns_ = MonotonicNanos();
  const absl::Duration waited = Since(*waiting_since_ns_);
  if (waited > kLongWait + 2 * last_duration_ && !std::exchange(wait_told_, true)) {
    console_.Say("warning: a checkpoint is still not whole: ", waits_for);
  }
  next_look_ = loop_.After(std::clamp(waited / 2, kShortestPause, kLongestPause), [this] {
    if (jobs_.empty()) Commit();
  });
}

bool Saver::RetryLater(const pb::HelperReply& reply) {
  pb::Event event;
  event.mutable_save_failed()->set_error(ValidUtf8(last_error_));
  events_.Record(std::move(event));

  Job& job = jobs_.front();
  const bool all_damaged =
      job.kind != Job::kCommit &&
      static_cast<size_t>(reply.saved().damaged_slots_size()) >= job.slots.size();
  const bool retry =
      job.failures < kRetryWaits.size() && !all_damaged && !reply.saved().others_failed();
  if (job.failures == 0) {
    console_.Say("a checkpoint could not be written", retry ? ", and will be retried" : "", ": ",
                 last_error_);
  }
  if (retry) retry_ = loop_.After(kRetryWaits.at(job.failures++), [this] { StartFirst(); });
  return retry;
}

}  // namespace relight
