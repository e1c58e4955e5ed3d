// Waits for descriptors and deadlines on one thread. Nothing ticks while it is idle.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <utility>

#include "absl/time/time.h"
#include "base/monotonic.h"

namespace relight {

inline absl::Duration Since(int64_t monotonic_ns) {
  return absl::Nanoseconds(MonotonicNanos() - monotonic_ns);
}

// Must outlive its watches. A callback may add and cancel watches, its own too. It must not block,
// and neither it nor a condition may run the loop: that is checked. Code that reads straight down
// waits by running the loop, from outside of it.
class EventLoop {
 public:
  using Callback = std::function<void()>;

  // Destroying a watch, or assigning to it (`watch = {}`), cancels its callback.
  class [[nodiscard]] Watch {
   public:
    Watch() = default;
    Watch(Watch&& other) noexcept : loop_(std::exchange(other.loop_, nullptr)), id_(other.id_) {}
    Watch& operator=(Watch&& other) noexcept;
    ~Watch();

    // False once it is cancelled or, for a deadline, has fired.
    bool active() const;

   private:
    friend class EventLoop;
    Watch(EventLoop* loop, uint64_t id) : loop_(loop), id_(id) {}

    EventLoop* loop_ = nullptr;
    uint64_t id_ = 0;
  };

  EventLoop() = default;
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;

  // Called in every round for as long as `fd` is readable, closed at the other end or in error.
  Watch OnReadable(int fd, Callback callback);

  // Called once, never from inside this call. An infinite delay never fires.
  Watch After(absl::Duration delay, Callback callback);

  // Called once, when `condition` holds at the start of a round.
  Watch When(std::function<bool()> condition, Callback callback);

  // Runs until `done` holds or `limit` has passed, and returns `done()`. Each round sleeps until
  // something is due, then calls back: descriptors, oldest watch first, then deadlines.
  bool RunUntil(const std::function<bool()>& done, absl::Duration limit = absl::InfiniteDuration());

 private:
  struct Entry {
    int fd;  // Or -1.
    int64_t deadline_ns;
    Callback callback;
    std::function<bool()> condition = nullptr;
  };

  Watch Add(Entry entry);
  bool CallForCondition();
  void Poll();

  std::map<uint64_t, Entry> entries_;
  uint64_t next_id_ = 1;
  bool running_ = false;
};

}  // namespace relight
