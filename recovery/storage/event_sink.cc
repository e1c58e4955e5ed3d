#include "recovery/storage/event_sink.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "recovery/journal/privacy.h"

namespace relight {
namespace {

constexpr size_t kMaxFirstEvents = 64;
// A trainer may report a metric at every step for weeks.
constexpr double kMeasurementsPerSecond = 2;  // Shared evenly, so that none crowds another out.
constexpr double kMeasurementBurst = 2000;    // For each.
constexpr size_t kMostAllowances = 64;
constexpr uint64_t kMostBacklog = 100'000;  // Bounds the memory while a mount stalls.

}  // namespace

void EventSink::Attach(const pb::Options& options, const std::string& dir) {
  dir_ = dir;
  if (!options.dir().empty())
    files_.Post([run_dir = options.dir()] { MakeRecordsPrivate(run_dir); });
  for (pb::Event& event : first_events_) {
    if (event.has_started()) *event.mutable_started()->mutable_options() = options;
    Append(event, nullptr);
  }
}

void EventSink::Record(pb::Event event, const std::function<void()>& when_durable) {
  const bool measurement = event.has_metric() || event.has_timing();
  if (measurement && !MayRecordMeasurement(event.metric().name())) return;
  if ((measurement || event.has_progress()) && files_.backlog() > kMostBacklog) return;
  Write(event, when_durable);
  if (!measurement && !event.has_progress()) hook_.Post(event);
}

void EventSink::Write(pb::Event& event, const std::function<void()>& when_durable) {
  event.set_unix_ms(absl::ToUnixMillis(absl::Now()));
  event.set_attempt(attempt_);
  if (first_events_.size() < kMaxFirstEvents) first_events_.push_back(event);
  Append(event, when_durable);
}

void EventSink::Append(const pb::Event& event, const std::function<void()>& when_durable) {
  const Durability durability = when_durable ? Durability::kSynced : Durability::kLazy;
  const auto append = [dir = dir_, event, durability] {
    return dir.empty() ? absl::OkStatus() : AppendToJournal(dir, event, durability);
  };
  const bool may_be_gone = event.ended().provisional();  // A sweep may remove what it has read.
  files_.Call(append, [this, when_durable, may_be_gone](const absl::Status& status) {
    if (!may_be_gone && !std::exchange(failing_, !status.ok()) && failing_) {
      console_.Say(status.message(), ". The run goes on, with a gap in its journal.");
    }
    if (when_durable) when_durable();
  });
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
