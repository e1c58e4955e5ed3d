#include "recovery/loop/event_loop.h"

#include <poll.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "absl/log/absl_check.h"

namespace relight {
namespace {

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

}  // namespace

EventLoop::Watch& EventLoop::Watch::operator=(Watch&& other) noexcept {
  Watch replaced(std::move(other));
  std::swap(loop_, replaced.loop_);
  std::swap(id_, replaced.id_);
  return *this;
}

EventLoop::Watch::~Watch() {
  // Extracted first, since the callback's captures may own other watches.
  if (loop_ != nullptr) loop_->entries_.extract(id_);
}

bool EventLoop::Watch::active() const { return loop_ != nullptr && loop_->entries_.count(id_) > 0; }

EventLoop::Watch EventLoop::Add(Entry entry) {
  entries_.emplace(next_id_, std::move(entry));
  return {this, next_id_++};
}

EventLoop::Watch EventLoop::OnReadable(int fd, Callback callback) {
  return Add({fd, kNever, std::move(callback)});
}

EventLoop::Watch EventLoop::When(std::function<bool()> condition, Callback callback) {
  return Add({-1, kNever, std::move(callback), std::move(condition)});
}

EventLoop::Watch EventLoop::After(absl::Duration delay, Callback callback) {
  // The conversion saturates at kNever.
  const int64_t deadline = absl::ToInt64Nanoseconds(absl::Nanoseconds(MonotonicNanos()) +
                                                    std::max(delay, absl::ZeroDuration()));
  return Add({-1, deadline, std::move(callback)});
}

bool EventLoop::CallForCondition() {
  for (const auto& [id, entry] : entries_) {
    if (entry.condition == nullptr || !entry.condition()) continue;
    const auto due = entries_.extract(uint64_t{id});
    due.mapped().callback();
    return true;
  }
  return false;
}

void EventLoop::Poll() {
  std::vector<pollfd> polled;
  std::vector<uint64_t> polled_ids;
  std::vector<std::pair<int64_t, uint64_t>> deadlines;
  for (const auto& [id, entry] : entries_) {
    if (entry.fd >= 0) {
      polled.push_back({entry.fd, POLLIN, 0});
      polled_ids.push_back(id);
    } else if (entry.deadline_ns != kNever) {
      deadlines.emplace_back(entry.deadline_ns, id);
    }
  }
  std::sort(deadlines.begin(), deadlines.end());

  timespec timeout{};
  if (!deadlines.empty()) {
    const int64_t left = std::max<int64_t>(deadlines.front().first - MonotonicNanos(), 0);
    timeout = absl::ToTimespec(absl::Nanoseconds(left));
  }
  if (ppoll(polled.data(), polled.size(), deadlines.empty() ? nullptr : &timeout, nullptr) < 0) {
    return;
  }

  // Any callback may cancel any watch, so each is looked up afresh and called through a copy.
  const int64_t now = MonotonicNanos();
  for (size_t i = 0; i < polled.size(); ++i) {
    const auto found = entries_.find(polled_ids[i]);
    if (polled[i].revents != 0 && found != entries_.end()) Callback(found->second.callback)();
  }
  for (const auto& [deadline, id] : deadlines) {
    if (deadline > now) break;
    if (const auto due = entries_.extract(id)) due.mapped().callback();
  }
}

bool EventLoop::RunUntil(const std::function<bool()>& done, absl::Duration limit) {
  const Watch time_left = After(limit, [] {});
  ABSL_CHECK(!std::exchange(running_, true));
  bool holds = done();
  while (!holds && time_left.active()) {
    if (!CallForCondition()) Poll();
    holds = done();
  }
  running_ = false;
  return holds;
}

}  // namespace relight
