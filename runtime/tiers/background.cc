#include "runtime/tiers/background.h"

#include <utility>

#include "base/thread.h"

namespace relight {

Background::~Background() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Background::Queue(Work work, Then then) {
  if (!thread_.joinable()) thread_ = StartThread("relight-tiers", [this] { Serve(); });
  uncollected_.push_back(std::move(then));
  const std::lock_guard lock(mutex_);
  waiting_.push_back(std::move(work));
  changed_.notify_all();
}

void Background::Collect(bool wait_for_all) {
  while (!idle()) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !wait_for_all || !results_.empty(); });
    if (results_.empty()) return;
    const absl::Status result = std::move(results_.front());
    results_.pop_front();
    lock.unlock();
    const Then then = std::move(uncollected_.front());
    uncollected_.pop_front();
    then(result);
  }
}

void Background::Serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return closing_ || !waiting_.empty(); });
    if (closing_) return;
    const Work work = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    absl::Status result = work();
    lock.lock();
    results_.push_back(std::move(result));
    changed_.notify_all();
  }
}

}  // namespace relight
