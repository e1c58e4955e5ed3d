#include "recovery/supervisor/event_sink.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "proto/json.h"
#include "recovery/journal/privacy.h"

namespace relight {
namespace {

constexpr size_t kMaxFirstEvents = 64;
// A trainer may report a metric at every step for weeks.
constexpr double kMeasurementsPerSecond = 2;  // Shared evenly, so that none crowds another out.
constexpr double kMeasurementBurst = 2000;    // For each.
constexpr size_t kMostAllowances = 64;

}  // namespace

void EventSink::Attach(const pb::Options& options, const std::string& dir) {
  dir_ = dir;
  if (!options.dir().empty()) MakeRecordsPrivate(options.dir());
  for (pb::Event& event : first_events_) {
    if (event.has_started()) *event.mutable_started()->mutable_options() = options;
    Append(event, Durability::kLazy).IgnoreError();
  }
}

void EventSink::SetHook(const std::string& command) {
  if (command == hook_command_) return;
  hook_command_ = command;
  hook_ = std::make_unique<HookRunner>(
      around_.loop, command, [this](const std::string& warning) { around_.console.Say(warning); });
}

void EventSink::Finish(absl::Duration limit) {
  if (hook_ == nullptr) return;
  around_.Await([this] { return hook_->idle(); }, limit);
  hook_->Finish(absl::ZeroDuration());
}

absl::Status EventSink::Write(pb::Event event, Durability durability) {
  const bool measurement = event.has_metric() || event.has_timing();
  if (measurement && !MayRecordMeasurement(event.metric().name())) return absl::OkStatus();
  event.set_unix_ms(absl::ToUnixMillis(absl::Now()));
  event.set_attempt(attempt_);
  absl::Status status = Append(event, durability);
  if (hook_ != nullptr && !measurement && !event.has_progress()) hook_->Post(ToJson(event));
  if (first_events_.size() < kMaxFirstEvents) first_events_.push_back(std::move(event));
  return status;
}

absl::Status EventSink::Append(const pb::Event& event, Durability durability) {
  if (dir_.empty()) return absl::OkStatus();
  absl::Status status = AppendToJournal(dir_, event, durability);
  if (!status.ok() && !failing_) {
    around_.console.Say(status.message(), ". The run goes on, with a gap in its journal.");
  }
  failing_ = !status.ok();
  return status;
}

bool EventSink::MayRecordMeasurement(const std::string& name) {
  const int64_t now = MonotonicNanos();
  const bool has_own = allowances_.size() < kMostAllowances || allowances_.count(name) != 0;
  Allowance& left =
      allowances_.try_emplace(has_own ? name : "", Allowance{kMeasurementBurst, now}).first->second;
  const double seconds = static_cast<double>(now - std::exchange(left.topped_up_ns, now)) / 1e9;
  left.values = std::min(left.values + seconds * kMeasurementsPerSecond / allowances_.size(),
                         kMeasurementBurst);
  if (left.values < 1) return false;
  --left.values;
  return true;
}

}  // namespace relight
