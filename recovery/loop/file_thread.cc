#include "recovery/loop/file_thread.h"

#include <sys/eventfd.h>

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "absl/log/absl_check.h"
#include "base/error.h"
#include "base/message.h"
#include "base/thread.h"
#include "base/unique_fd.h"
#include "recovery/loop/signals.h"

namespace relight {

struct FileThread::Queue {
  void Run() {
    while (std::function<void()> job = Next()) {
      began_ns = MonotonicNanos();
      job();
      job = nullptr;  // What it owns may have files to close.
      began_ns = 0;
      ++ended;
      eventfd_write(wake.get(), 1);
    }
  }

  std::function<void()> Next() {
    std::unique_lock lock(mutex);
    posted.wait(lock, [this] { return !jobs.empty(); });
    std::function<void()> job = std::move(jobs.front());
    jobs.pop_front();
    return job;
  }

  UniqueFd wake;
  std::atomic<int64_t> began_ns = 0;  // Of the job that is running, if one is.
  std::atomic<uint64_t> ended = 0;
  std::mutex mutex;
  std::condition_variable posted;
  std::deque<std::function<void()>> jobs;  // An empty one ends the thread.
};

FileThread::FileThread(EventLoop& loop, absl::Duration stall_limit)
    : loop_(loop), stall_limit_(stall_limit), queue_(std::make_shared<Queue>()) {
  FillStandardDescriptors();
  queue_->wake.reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  ABSL_CHECK(queue_->wake.valid());
  job_ended_ = loop.OnReadable(queue_->wake.get(), [this] {
    eventfd_t count = 0;
    eventfd_read(queue_->wake.get(), &count);
    AnswerWaiters();
  });
  StartThread("relight-files", [queue = queue_] { queue->Run(); }).detach();
}

FileThread::~FileThread() { Post(nullptr); }

void FileThread::set_stall_limit(absl::Duration limit) {
  stall_limit_ = limit;
  next_check_ = loop_.After(absl::ZeroDuration(), [this] { AnswerWaiters(); });
}

void FileThread::Post(std::function<void()> job) {
  ++posted_;
  const std::lock_guard lock(queue_->mutex);
  queue_->jobs.push_back(std::move(job));
  queue_->posted.notify_one();
}

uint64_t FileThread::backlog() const { return posted_ - queue_->ended; }

void FileThread::AddWaiter(Waiter waiter) {
  waiters_.emplace_back(posted_, std::move(waiter));
  set_stall_limit(stall_limit_);
}

void FileThread::AnswerWaiters() {
  const int64_t began_ns = queue_->began_ns;
  const absl::Duration stalled = began_ns == 0 ? absl::ZeroDuration() : Since(began_ns);
  // A waiter may add another, which waits for the next round.
  for (size_t left = waiters_.size(); left > 0; --left) {
    absl::Status stall;
    if (waiters_.front().first > queue_->ended) {
      if (stalled < stall_limit_) break;
      stall = StorageError(absl::StrCat("a file system has not answered for ", TimeWords(stalled)));
    }
    const Waiter waiter = std::move(waiters_.front().second);
    waiters_.pop_front();
    waiter(stall);
  }
  next_check_ = loop_.After(waiters_.empty() ? absl::InfiniteDuration() : stall_limit_ - stalled,
                            [this] { AnswerWaiters(); });
}

}  // namespace relight
