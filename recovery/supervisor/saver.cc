#include "recovery/supervisor/saver.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/algorithm/container.h"
#include "base/exit_code.h"
#include "checkpoint/store/lineage.h"
#include "proto/json.h"

namespace relight {
namespace {

constexpr std::array<absl::Duration, 2> kRetryWaits = {absl::Milliseconds(500), absl::Seconds(2)};
constexpr absl::Duration kBaseLimit = absl::Minutes(10);
constexpr uint64_t kSlowestBytesPerSecond = 2'000'000;
constexpr size_t kMaxRecordedCommandBytes = 32 << 10;

}  // namespace

Saver::Saver(Surroundings& around, const Invocation& invocation, const RunDirectory& run,
             Recorder& recorder, const Slots& slots, Callbacks callbacks)
    : around_(around),
      invocation_(invocation),
      run_(run),
      recorder_(recorder),
      slots_(slots),
      callbacks_(std::move(callbacks)),
      errand_(around) {}

void Saver::Save(uint64_t slot) {
  if (slot != 0 || jobs_.size() < 2 || !IsSaving(0)) Add({slot});
}

void Saver::StartLanding() {
  const std::optional<pb::StateId> saved = on_disk();
  std::vector<uint64_t> ids;
  bool needed = false;
  for (const auto& [id, state] : slots_.Committed(run_.history())) {
    ids.push_back(id);
    needed |= !saved || Newer(state, *saved);
  }
  if (needed) Add(std::move(ids));
}

absl::Status Saver::Land() {
  // The landing makes up for a job that is only waiting.
  jobs_.resize(errand_.running() ? 1 : 0);
  retry_ = {};
  if (!jobs_.empty()) jobs_.front().failures = kRetryWaits.size();
  const auto idle = [this] { return jobs_.empty(); };
  if (around_.Await(idle)) {
    last_error_.clear();
    StartLanding();
  }
  if (!around_.Await(idle)) return absl::CancelledError("the save was interrupted");
  if (last_error_.empty()) return absl::OkStatus();
  const std::optional<pb::StateId> saved = on_disk();
  return ExitError(
      kExitCouldNotSave,
      absl::StrCat("could not save the newest state: ", last_error_, "\n",
                   saved      ? absl::StrCat("the newest checkpoint is of step ", saved->step())
                   : on_disk_ ? "only checkpoints from before the last rollback are on disk"
                              : "no checkpoint is on disk"));
}

bool Saver::IsSaving(uint64_t slot) const {
  return absl::c_any_of(jobs_,
                        [&](const Job& job) { return absl::c_linear_search(job.slots, slot); });
}

std::optional<pb::StateId> Saver::on_disk() const {
  if (on_disk_ && IsAbandoned(run_.history(), *on_disk_)) return std::nullopt;
  return on_disk_;
}

void Saver::Add(std::vector<uint64_t> slots) {
  jobs_.push_back({std::move(slots)});
  if (jobs_.size() == 1) StartFirst();
}

void Saver::StartFirst() {
  pb::ErrandRequest request;
  pb::SaveJob& job = *request.mutable_save();
  *job.mutable_options() = run_.options();
  *job.mutable_history() = run_.history();
  job.set_prune(callbacks_.may_prune());
  size_t command_bytes = 0;
  for (const std::string& word : invocation_.command) {
    command_bytes += word.size() + 1;
    if (command_bytes <= kMaxRecordedCommandBytes) job.add_command(ValidUtf8(word));
  }
  const std::vector<int> descriptors = slots_.Describe(jobs_.front().slots, *job.mutable_slots());
  errand_.Start(request, descriptors,
                kBaseLimit + absl::Seconds(state_bytes_ / kSlowestBytesPerSecond),
                [this](const pb::ErrandReply& reply) { Finish(reply); });
}

void Saver::Finish(const pb::ErrandReply& reply) {
  last_error_ = reply.error();
  if (reply.saved().has_newest_on_disk()) on_disk_ = reply.saved().newest_on_disk();
  if (last_error_.empty()) {
    RecordSuccess(reply);
  } else if (RetryLater(reply)) {
    return;
  }
  const Job job = std::move(jobs_.front());
  jobs_.pop_front();
  for (const uint64_t slot : job.slots) {
    pb::ToWorker::Saved saved;
    saved.set_slot(slot);
    saved.set_damaged(absl::c_linear_search(reply.saved().damaged_slots(), slot));
    saved.set_ok(last_error_.empty() && !saved.damaged());
    saved.set_seconds(absl::ToDoubleSeconds(errand_.elapsed()));
    if (!IsSaving(slot)) callbacks_.on_slot_free(saved);
  }
  if (!jobs_.empty()) StartFirst();
}

void Saver::RecordSuccess(const pb::ErrandReply& reply) {
  const bool wrote = reply.saved().has_written();
  if (!on_disk_ || (!wrote && jobs_.front().slots.front() != 0)) return;
  if (wrote) last_duration_ = errand_.elapsed();
  pb::Event event;
  pb::Event::Saved& saved = *event.mutable_saved();
  *saved.mutable_id() = *on_disk_;
  saved.set_bytes(reply.saved().bytes());
  saved.set_seconds(absl::ToDoubleSeconds(errand_.elapsed()));
  *saved.mutable_kept() = reply.kept_steps();
  recorder_.Record(std::move(event));
  callbacks_.on_new_checkpoint();
}

bool Saver::RetryLater(const pb::ErrandReply& reply) {
  pb::Event event;
  event.mutable_save_failed()->set_error(ValidUtf8(last_error_));
  recorder_.Record(std::move(event));

  Job& job = jobs_.front();
  const bool all_damaged =
      static_cast<size_t>(reply.saved().damaged_slots_size()) >= job.slots.size();
  const bool retry = job.failures < kRetryWaits.size() && !all_damaged;
  if (job.failures == 0) {
    around_.console.Say("a checkpoint could not be written", retry ? ", and will be retried" : "",
                        ": ", last_error_);
  }
  if (retry) retry_ = around_.loop.After(kRetryWaits.at(job.failures++), [this] { StartFirst(); });
  return retry;
}

}  // namespace relight
