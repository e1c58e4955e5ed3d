// Finds a dead context in a trainer that checks nothing.
#pragma once

#include <atomic>
#include <thread>

#include "absl/synchronization/notification.h"
#include "runtime/cuda/driver.h"

namespace relight {

// Polls the context from a thread of its own. From then on, exit() and abort() look at it too.
class Watchdog {
 public:
  explicit Watchdog(CUcontext context);
  ~Watchdog();

  // After the loop, where a trainer may reset the device at any moment, it looks less often.
  void Relax() { relaxed_ = true; }

 private:
  void Watch(CUcontext context);

  absl::Notification stopping_;
  std::atomic<bool> relaxed_ = false;
  std::thread thread_;
};

}  // namespace relight
