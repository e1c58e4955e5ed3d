// Finds a dead context in a trainer that checks nothing.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/cuda/driver.h"

namespace relight {

// Polls the context from a thread of its own. From then on, exit() and abort() look at it too.
class Watchdog {
 public:
  explicit Watchdog(CUcontext context);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  // After the loop, where a trainer may reset the device at any moment, it looks less often.
  void Relax() { relaxed_ = true; }

 private:
  void Watch(CUcontext context);

  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::atomic<bool> relaxed_ = false;
  std::thread thread_;
};

}  // namespace relight
