#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "absl/status/status.h"

namespace relight {

// One thread for slow work, in order. The books stay with the training thread, which hears of each
// result in Collect.
class Background {
 public:
  using Work = std::function<absl::Status()>;
  using Then = std::function<void(const absl::Status&)>;

  Background() = default;
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  // Drops the work that has not begun.
  ~Background();

  void Queue(Work work, Then then);
  void Collect(bool wait_for_all);
  bool idle() const { return uncollected_.empty(); }

  // Work that may take long asks this, from its own thread.
  bool go_on() const { return !closing_; }

 private:
  void Serve();

  std::deque<Then> uncollected_;
  std::atomic<bool> closing_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Work> waiting_;
  std::deque<absl::Status> results_;
  std::thread thread_;
};

}  // namespace relight
