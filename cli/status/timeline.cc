#include "cli/status/timeline.h"

#include <algorithm>
#include <utility>

namespace relight {
namespace {

constexpr int64_t kHuge = int64_t{1} << 53;  // Sums and differences of two cannot overflow.
constexpr double kSpeedWindowSeconds = 60;

int64_t InRange(int64_t number) { return std::clamp<int64_t>(number, 0, kHuge); }

}  // namespace

void Timeline::Add(const pb::Event& event) {
  Tick(event);
  switch (event.body_case()) {
    case pb::Event::kLaunched:
      if (launched_ || attempts_.back().ended) BeginAttempt(/*begins_command=*/false);
      launched_ = true;
      attempts_.back().diagnostic = event.launched().diagnostic();
      attempts_.back().trains_from = attempts_.back().trains_until = now_;
      return;
    case pb::Event::kRestored:
      if (attempts_.back().steps || attempts_.back().ended) BeginAttempt(/*begins_command=*/false);
      return TrainFrom(InRange(event.restored().id().step()));
    case pb::Event::kProgress:
      return Reach(InRange(event.progress().step()));
    case pb::Event::kMetric:
      return Reach(InRange(event.metric().step()));
    case pb::Event::kFailed:
      if (event.failed().answer() == pb::Event::Failed::UNDONE) return;
      if (attempts_.back().steps) Reach(InRange(event.failed().fault().step()));
      attempts_.back().fault = event.failed().fault().kind();
      attempts_.back().ended = true;
      return;
    case pb::Event::kEnded:
      if (event.ended().has_step() && event.ended().state() != pb::Event::Ended::FINISHED) {
        UndoBeyond(InRange(event.ended().step()));
      }
      command_ended_ = attempts_.back().ended = true;
      attempts_.back().end = now_;
      return;
    default:
      return;
  }
}

void Timeline::Tick(const pb::Event& event) {
  double passed = 0;
  if (const int64_t unix_ms = InRange(event.unix_ms()); unix_ms > 0) {
    if (unix_ms_ > 0) passed = static_cast<double>(InRange(unix_ms - unix_ms_)) / 1000;
    unix_ms_ = unix_ms;
  }
  // A Launched after an Ended has lost its Started.
  if (attempts_.empty() || event.has_started() || (command_ended_ && event.has_launched())) {
    between_commands_ += passed;
    command_ended_ = false;
    return BeginAttempt(/*begins_command=*/true);
  }
  (command_ended_ ? between_commands_ : now_) += passed;
  if (!attempts_.back().ended) attempts_.back().end = now_;
}

void Timeline::BeginAttempt(bool begins_command) {
  Attempt attempt;
  attempt.begin = attempts_.empty() ? 0 : attempts_.back().end;
  attempt.trains_from = attempt.trains_until = attempt.end = now_;
  attempt.begins_command = begins_command;
  attempts_.push_back(attempt);
  launched_ = false;
}

void Timeline::TrainFrom(int64_t step) {
  UndoBeyond(step);
  Attempt& attempt = attempts_.back();
  attempt.steps = Steps{step, step, step};
  attempt.trains_from = attempt.trains_until = now_;
  counting_.push_back(attempts_.size() - 1);
  has_steps_ = launched_ = true;
  recent_ = {{now_, step}};
  last_step_unix_ms_ = unix_ms_;
}

void Timeline::Reach(int64_t step) {
  Attempt& attempt = attempts_.back();
  if (attempt.diagnostic || attempt.ended) return;
  if (!attempt.steps) return TrainFrom(step);
  if (step <= attempt.steps->last) return;
  attempt.steps->last = attempt.steps->kept = step;
  attempt.trains_until = now_;
  last_step_unix_ms_ = unix_ms_;

  if (now_ - recent_.back().time >= 1) recent_.push_back({now_, step});
  while (recent_.size() > 2 && now_ - recent_[1].time >= kSpeedWindowSeconds) recent_.pop_front();
  // The first steps are slow, since kernels load and code compiles.
  if (recent_.size() > 2 && recent_.front().step == attempt.steps->first) recent_.pop_front();
  if (const Mark& since = recent_.front(); now_ > since.time) {
    recent_speed_ = static_cast<double>(step - since.step) / (now_ - since.time);
  }
}

void Timeline::UndoBeyond(int64_t step) {
  for (; !counting_.empty(); counting_.pop_back()) {
    Steps& steps = *attempts_[counting_.back()].steps;
    const int64_t kept = std::clamp(step, steps.first, steps.kept);
    lost_steps_ = InRange(lost_steps_ + std::exchange(steps.kept, kept) - kept);
    if (kept > steps.first) return;
  }
}

void Timeline::ForEachStretch(absl::FunctionRef<void(const Stretch&)> visit) const {
  double time = 0;
  const auto until = [&](double end, Activity activity) {
    if (end > time) visit({activity, std::exchange(time, end), end});
  };
  for (const Attempt& attempt : attempts_) {
    const Activity lead_in = attempt.begins_command ? kStarting : kRecovering;
    if (attempt.diagnostic) {
      until(attempt.end, kDiagnosing);
    } else if (!attempt.steps) {
      until(attempt.trains_from, lead_in);
      until(attempt.end, has_steps_ ? lead_in : kTraining);
    } else {
      const auto [first, last, kept] = *attempt.steps;
      until(attempt.trains_from, lead_in);
      if (kept < last) {
        const double share = static_cast<double>(kept - first) / static_cast<double>(last - first);
        until(attempt.trains_from + share * (attempt.trains_until - attempt.trains_from),
              kTraining);
      }
      until(attempt.trains_until, kept < last ? kLost : kTraining);
      if (attempt.fault == pb::NO_FAILURE) {
        until(attempt.end, attempt.ended ? kEnding : kTraining);
      } else {
        until(attempt.end, attempt.fault == pb::HANG ? kHanging : kRecovering);
      }
    }
  }
  until(now_, kRecovering);  // The wait after a fault, if no attempt follows it.
}

std::array<double, Timeline::kActivities> Timeline::SecondsByActivity() const {
  std::array<double, kActivities> seconds = {};
  ForEachStretch([&](const Stretch& one) { seconds[one.activity] += one.end - one.begin; });
  return seconds;
}

std::optional<double> Timeline::MeanSpeed() const {
  double steps = 0;
  double seconds = 0;
  for (const Attempt& attempt : attempts_) {
    if (!attempt.steps) continue;
    steps += static_cast<double>(attempt.steps->last - attempt.steps->first);
    seconds += attempt.trains_until - attempt.trains_from;
  }
  if (steps <= 0 || seconds <= 0) return std::nullopt;
  return steps / seconds;
}

}  // namespace relight
