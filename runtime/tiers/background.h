#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"

namespace relight {

// One thread for slow work, in order. Collect runs each job's `then` on the training thread, and
// destroys the job there, so a job may own leases.
class Background {
 public:
  using Work = absl::AnyInvocable<absl::Status()>;
  using Then = absl::AnyInvocable<void(const absl::Status&)>;

  // Drops the work that has not begun.
  ~Background();

  void Queue(Work work, Then then);
  void Collect(bool wait_for_all);
  bool idle() const { return jobs_.empty(); }

  // Work that may take long asks this, from its own thread.
  bool go_on() const { return !closing_; }

 private:
  struct Job {
    Work work;
    Then then;
    absl::Status result;
  };

  void Serve();

  std::atomic<bool> closing_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;  // Only the training thread adds and removes.
  size_t done_ = 0;       // Of those, from the front.
  std::thread thread_;
};

}  // namespace relight
