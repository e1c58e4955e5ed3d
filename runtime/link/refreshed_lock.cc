#include "runtime/link/refreshed_lock.h"

#include <utility>

#include "base/error.h"
#include "base/thread.h"

namespace relight {

RefreshedLock::RefreshedLock(std::unique_ptr<RunLock> lock) : lock_(std::move(lock)) {
  if (!lock_->needs_refresh()) return;
  thread_ = StartThread("relight-lock", [this] {
    while (!closing_.WaitForNotificationWithTimeout(RunLock::kRefreshInterval)) {
      Check(/*anew=*/true).IgnoreError();
    }
  });
}

RefreshedLock::~RefreshedLock() {
  closing_.Notify();
  if (thread_.joinable()) thread_.join();
}

absl::Status RefreshedLock::Check(bool anew) {
  if (!anew && !lost_) return absl::OkStatus();
  const std::lock_guard lock(mutex_);
  if (lost_) return loss_;
  if (absl::Status status = lock_->Refresh(); ErrorKindOf(status) == ErrorKind::kInUse) {
    loss_ = std::move(status);
    lost_ = true;
  }
  return loss_;
}

}  // namespace relight
