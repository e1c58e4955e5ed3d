#include "cli/status/tally.h"

#include <algorithm>
#include <utility>

#include "base/exit_code.h"

namespace relight {
namespace {

constexpr double kLeastTrainedSeconds = 10;  // In less, the share is mostly that of setting up.
constexpr double kMostTrainedSeconds = 1e10;

}  // namespace

void Tally::Add(const pb::Event& event) {
  status_.timeline.Add(event);
  status_.updated_unix_ms = event.unix_ms();
  switch (event.body_case()) {
    case pb::Event::kStarted:
      return AddStarted(event.started());
    case pb::Event::kRestored:
      return AddRestored(event.restored());
    case pb::Event::kFailed:
      return AddFailed(event);
    case pb::Event::kMirrored:
      return AddMirrored(event);
    case pb::Event::kLaunched:
      if (status_.ended) BeginCommand();  // Its Started is lost.
      if (event.attempt() > 1) ++status_.restarts;
      if (recovering_) status_.faults.back().resumed_file = event.launched().checkpoint_file();
      injecting_ = false;
      return;
    case pb::Event::kProgress:
      status_.step = event.progress().step();
      if (const int64_t total = event.progress().total_steps(); total > 0) {
        status_.total_steps = total;
      }
      AddCost(event);
      return AddSnapshots(event);
    case pb::Event::kSaved:
      return AddSaved(event);
    case pb::Event::kTiming:
      if (const pb::Tier tier = event.timing().tier(); tier == pb::DEVICE || tier == pb::HOST) {
        status_.tiers[tier].timing = event.timing();
      }
      return;
    case pb::Event::kMetric:  // These come more often than Progress.
      if (const Timeline::Attempt& attempt = status_.timeline.attempts().back();
          attempt.steps && !attempt.ended) {
        status_.step = std::max<std::optional<int64_t>>(status_.step, attempt.steps->last);
      }
      return;
    case pb::Event::kSaveFailed:
      save_error_ = event.save_failed().error();
      return;
    case pb::Event::kSkipped:
      status_.skipped_steps.push_back(event.skipped().step());
      return;
    case pb::Event::kInjected:
      ++status_.injections;
      injecting_ = true;
      return;
    case pb::Event::kEnded:
      return AddEnded(event.ended());
    default:
      return;
  }
}

void Tally::BeginCommand() {
  status_.started.reset();
  status_.first_restored.reset();
  status_.ended.reset();
  status_.overhead_percent.reset();
  earlier_cost_ = attempt_cost_ = {};
  status_.tiers.erase(pb::DEVICE);
  status_.tiers.erase(pb::HOST);
  injecting_ = recovering_ = false;
}

void Tally::AddStarted(const pb::Event::Started& started) {
  BeginCommand();
  status_.started = started;
  status_.host = started.host();
  const std::string& mirror = started.options().mirror();
  if (mirror.empty()) {
    status_.mirror.reset();
  } else if (!status_.mirror || status_.mirror->path != mirror) {
    status_.mirror = MirrorStatus();
    status_.mirror->path = mirror;
  }
}

void Tally::AddEnded(const pb::Event::Ended& ended) {
  recovering_ = false;
  // A command that was refused has left the run as it was.
  const bool is_untouched = finished_ && ended.exit_code() == kExitBadCheckpoint;
  status_.ended = is_untouched ? *finished_ : ended;
  finished_ = status_.ended->state() == pb::Event::Ended::FINISHED ? status_.ended : std::nullopt;
  if (status_.ended->has_step()) status_.step = status_.ended->step();
}

void Tally::AddRestored(const pb::Event::Restored& restored) {
  finished_.reset();
  status_.step = restored.id().step();
  EndCostOfAttempt();  // A run that is opened again in one attempt counts from 0 too.
  if (!status_.first_restored) status_.first_restored = restored;
  if (!std::exchange(recovering_, false)) return;
  status_.faults.back().restored = restored;
  status_.faults.back().lost_steps = status_.timeline.lost_steps() - lost_before_fault_;
}

void Tally::AddSnapshots(const pb::Event& event) {
  for (const auto& snapshot : event.progress().snapshots()) {
    if (snapshot.tier() != pb::DEVICE && snapshot.tier() != pb::HOST) continue;
    if (snapshot.age_ms() < 0 || snapshot.age_ms() > event.unix_ms()) continue;
    TierStatus& tier = status_.tiers[snapshot.tier()];
    tier.step = snapshot.step();
    tier.unix_ms = event.unix_ms() - snapshot.age_ms();
    tier.age_seconds = static_cast<double>(snapshot.age_ms()) / 1000;
  }
}

void Tally::AddCost(const pb::Event& event) {
  const Cost cost = {event.progress().trained_seconds(), event.progress().cost_seconds()};
  const bool credible = cost.trained_seconds > 0 && cost.trained_seconds < kMostTrainedSeconds &&
                        cost.seconds >= 0 && cost.seconds <= cost.trained_seconds;
  if (!credible) return;
  if (std::exchange(costed_attempt_, event.attempt()) != event.attempt()) EndCostOfAttempt();
  attempt_cost_ = cost;
  const double trained = earlier_cost_.trained_seconds + cost.trained_seconds;
  if (trained < kLeastTrainedSeconds) return;
  status_.overhead_percent = 100 * (earlier_cost_.seconds + cost.seconds) / trained;
}

void Tally::EndCostOfAttempt() {
  earlier_cost_.trained_seconds += attempt_cost_.trained_seconds;
  earlier_cost_.seconds += attempt_cost_.seconds;
  attempt_cost_ = {};
}

void Tally::AddSaved(const pb::Event& event) {
  const pb::Event::Saved& saved = event.saved();
  if (!saved.has_id()) return;
  finished_.reset();
  saved_step_ = saved.id().step();
  status_.step = std::max(status_.step, saved_step_);
  save_error_.clear();
  TierStatus& disk = status_.tiers[pb::DISK];
  if (saved.bytes() > 0 || disk.step != saved_step_) disk.unix_ms = event.unix_ms();
  disk.step = saved_step_;
}

void Tally::AddFailed(const pb::Event& event) {
  const pb::Event::Failed& failed = event.failed();
  if (failed.fault().kind() == pb::NO_FAILURE) return;
  FaultRecord& record = status_.faults.emplace_back();
  record.failed = failed;
  record.unix_ms = event.unix_ms();
  record.time = status_.timeline.now();
  lost_before_fault_ = status_.timeline.lost_steps();
  record.injected = std::exchange(injecting_, false);
  recovering_ =
      failed.answer() != pb::Event::Failed::STOP && failed.answer() != pb::Event::Failed::UNDONE;
  if (status_.step && failed.fault().step() >= 0) status_.step = failed.fault().step();
}

void Tally::AddMirrored(const pb::Event& event) {
  if (!status_.mirror) status_.mirror = MirrorStatus();
  MirrorStatus& mirror = *status_.mirror;
  mirror.error = event.mirrored().error();
  if (mirror.error.empty()) mirror.synced_unix_ms = event.unix_ms();
  // A pass that could not see the mirror says nothing of what it holds.
  if (event.mirrored().has_step()) {
    mirror.step = event.mirrored().step();
  } else if (mirror.error.empty()) {
    mirror.step.reset();
  }
}

}  // namespace relight
