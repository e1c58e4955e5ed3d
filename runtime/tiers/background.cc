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
  const std::lock_guard lock(mutex_);
  jobs_.push_back({std::move(work), std::move(then), {}});
  changed_.notify_all();
}

void Background::Collect(bool wait_for_all) {
  while (!idle()) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !wait_for_all || done_ > 0; });
    if (done_ == 0) return;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    --done_;
    lock.unlock();
    job.then(job.result);
  }
}

void Background::Serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return closing_ || done_ < jobs_.size(); });
    if (closing_) return;
    Job& job = jobs_[done_];
    lock.unlock();
    job.result = job.work();
    lock.lock();
    ++done_;
    changed_.notify_all();
  }
}

}  // namespace relight
