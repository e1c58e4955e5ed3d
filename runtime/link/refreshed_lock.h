#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

#include "absl/synchronization/notification.h"
#include "checkpoint/directory/run_lock.h"

namespace relight {

// A run directory's lock, with a thread that keeps it fresh where that is needed. Thread-safe.
class RefreshedLock {
 public:
  explicit RefreshedLock(std::unique_ptr<RunLock> lock);
  RefreshedLock(const RefreshedLock&) = delete;
  RefreshedLock& operator=(const RefreshedLock&) = delete;
  ~RefreshedLock();

  // kInUse once another run has taken the directory over. Only `anew` looks at the disk.
  absl::Status Check(bool anew);

 private:
  const std::unique_ptr<RunLock> lock_;
  std::mutex mutex_;
  absl::Status loss_;
  std::atomic<bool> lost_ = false;
  absl::Notification closing_;
  std::thread thread_;
};

}  // namespace relight
