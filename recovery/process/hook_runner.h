// Runs the user's --on-event command.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "recovery/loop/event_loop.h"
#include "recovery/process/helper.h"

namespace relight {

// One `sh -c COMMAND` for each event, one at a time and in order. For the loop's thread.
class HookRunner {
 public:
  static constexpr size_t kMaxQueued = 64;  // Beyond it the oldest event is dropped.

  // `warn` gets a sentence for each failure. With an empty command, Post does nothing.
  HookRunner(EventLoop& loop, std::string command, std::function<void(const std::string&)> warn,
             absl::Duration time_limit = absl::Seconds(30))
      : loop_(loop),
        command_(std::move(command)),
        warn_(std::move(warn)),
        time_limit_(time_limit) {}

  // The hook reads `json` and a newline on its stdin.
  void Post(std::string json);

  bool idle() const { return running_ == nullptr && queue_.empty(); }

  // Runs the loop until idle, or gives up on what is left after `limit`, with a warning.
  void Finish(absl::Duration limit);

 private:
  void StartNext();

  EventLoop& loop_;
  std::string command_;
  std::function<void(const std::string&)> warn_;
  absl::Duration time_limit_;
  std::deque<std::string> queue_;
  std::unique_ptr<Helper> running_;
  bool overflowing_ = false;
};

}  // namespace relight
