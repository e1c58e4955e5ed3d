// Waits for descriptors and deadlines on one thread. Nothing ticks while it is idle.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <utility>

#include "absl/time/time.h"

namespace relight {

// Must outlive its watches. A callback may add and cancel watches, its own too.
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

  // Called in every round for as long as `fd` is ready, closed at the other end or in error.
  Watch OnReadable(int fd, Callback callback);
  Watch OnWritable(int fd, Callback callback);

  // Called once, never from inside this call. An infinite delay never fires.
  Watch After(absl::Duration delay, Callback callback);

  // Sleeps until something is due, then calls back: descriptors, oldest watch first, then
  // deadlines.
  void RunOnce();

  // Runs until `done` holds or `limit` has passed, and returns `done()`.
  bool RunUntil(const std::function<bool()>& done, absl::Duration limit = absl::InfiniteDuration());

 private:
  struct Entry {
    int fd;  // -1 for a deadline.
    int16_t events;
    int64_t deadline_ns;
    Callback callback;
  };

  Watch Add(Entry entry);

  std::map<uint64_t, Entry> entries_;
  uint64_t next_id_ = 1;
};

}  // namespace relight
