#include "recovery/loop/stop_request.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"

namespace relight {
namespace {

// One Ctrl-C arrives twice under a launcher that passes it on.
constexpr absl::Duration kSameInterrupt = absl::Milliseconds(100);
constexpr absl::Duration kLeastTimeForLastWork = absl::Seconds(3);

absl::Duration TimeLeftInSlurmJob() {
  const char* text = std::getenv("SLURM_JOB_END_TIME");
  int64_t end = 0;
  if (text == nullptr || !absl::SimpleAtoi(text, &end)) return absl::InfiniteDuration();
  const absl::Duration left = absl::FromUnixSeconds(end) - absl::Now();
  return left > absl::ZeroDuration() ? left : absl::InfiniteDuration();  // It was extended.
}

}  // namespace

void StopRequest::Configure(const pb::Options& options) {
  if (requested()) return;
  grace_ = absl::Seconds(options.grace());
  absl::Duration limit = TimeLeftInSlurmJob() + Since(started_ns_);
  if (options.time_limit() > 0) limit = std::min(limit, absl::Seconds(options.time_limit()));
  const absl::Duration ahead = std::min(grace_, limit / 2);
  time_limit_ = loop_.After(limit - ahead - Since(started_ns_), [this, ahead] {
    if (signal_ != 0) return;
    cause_.clear();  // A stop at a step had no deadline until now.
    grace_ = ahead;
    console_.Say("the time limit is near: stopping");
    Request(SIGTERM, "the time limit");
  });
}

void StopRequest::OnSignal(const Signal& signal) {
  if (signal.number == SIGINT) {
    if (interrupted_ns_ == 0) interrupted_ns_ = MonotonicNanos();
    at_once_ |= Since(interrupted_ns_) > kSameInterrupt;
  }
  if (signal_ != 0) return;
  cause_.clear();  // A stop at a step had no deadline until now.
  command_has_signal_ = signal.from_terminal;
  Request(signal.number, SignalName(signal.number));
  console_.Say(cause_, ": stopping",
               signal.number == SIGINT ? ". Interrupt again to quit without saving." : "");
}

void StopRequest::Request(int signal, std::string cause) {
  if (requested()) return;
  signal_ = signal;
  cause_ = std::move(cause);
  requested_ns_ = MonotonicNanos();
}

bool StopRequest::interrupted() const { return signal_ == SIGINT || at_once_; }

absl::Duration StopRequest::grace_left() const {
  return requested() ? grace_ - Since(requested_ns_) : absl::InfiniteDuration();
}

absl::Duration StopRequest::time_for_last_work() const {
  if (interrupted()) return absl::InfiniteDuration();
  return std::max(signal_ != 0 ? grace_left() : grace_, kLeastTimeForLastWork);
}

bool StopRequest::Await(const std::function<bool()>& done, absl::Duration limit) {
  loop_.RunUntil([&] { return done() || at_once_; }, limit);
  return done();
}

}  // namespace relight
