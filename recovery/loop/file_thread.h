// File I/O beside the loop, since any of it can stall on a mount.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/status/statusor.h"
#include "recovery/loop/event_loop.h"
#include "recovery/loop/steps.h"

namespace relight {

// Jobs run one at a time, in order. A job may outlive whoever queued it, so it owns all that it
// touches: it captures values and shared pointers. The methods are for the loop's thread.
class FileThread {
 public:
  // Once one job has run for `stall_limit`, every call that waits is answered with kStorage.
  FileThread(EventLoop& loop, absl::Duration stall_limit);
  // Does not wait for the jobs that are left.
  ~FileThread();

  void set_stall_limit(absl::Duration limit);

  void Post(std::function<void()> job);

  // `job` gives a Status or a StatusOr. `done` gets it, once and from the loop. A job that is given
  // up before it has begun never runs.
  template <typename Job, typename Done>
  void Call(Job job, Done done) {
    using Result = std::invoke_result_t<Job&>;
    const auto result = std::make_shared<std::optional<Result>>();
    Post([job = std::move(job), wanted = std::weak_ptr(result)]() mutable {
      if (const auto place = wanted.lock()) place->emplace(job());
    });
    AddWaiter([result, done = std::move(done)](const absl::Status& stall) mutable {
      done(stall.ok() ? std::move(**result) : Result(stall));
    });
  }

  // The same, but runs the loop until the result is there. Not for a callback.
  template <typename Job>
  auto Wait(Job job) {
    return RunToEnd<std::invoke_result_t<Job&>>(loop_,
                                                [&](auto done) { Call(std::move(job), done); });
  }

  // How many jobs have yet to end.
  uint64_t backlog() const;

 private:
  struct Queue;
  using Waiter = std::function<void(const absl::Status& stall)>;

  void AddWaiter(Waiter waiter);
  void AnswerWaiters();

  EventLoop& loop_;
  absl::Duration stall_limit_;
  const std::shared_ptr<Queue> queue_;
  uint64_t posted_ = 0;
  std::deque<std::pair<uint64_t, Waiter>> waiters_;  // With their jobs' numbers.
  EventLoop::Watch job_ended_;
  EventLoop::Watch next_check_;
};

}  // namespace relight
