// Whether the run has been told to stop, by a signal or by its time limit.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/time/time.h"
#include "base/process_exit.h"
#include "proto/options.pb.h"
#include "recovery/loop/console.h"
#include "recovery/loop/event_loop.h"
#include "recovery/loop/signals.h"

namespace relight {

// Never taken back. For the loop's thread.
class StopRequest {
 public:
  StopRequest(EventLoop& loop, Console& console)
      : loop_(loop), console_(console), started_ns_(MonotonicNanos()) {}

  // Takes the grace period, and the earlier of the time limit and SLURM_JOB_END_TIME.
  void Configure(const pb::Options& options);

  void OnSignal(const Signal& signal);
  // Only the first request counts. `signal` is 0 if there is none to pass on.
  void Request(int signal, std::string cause);

  bool requested() const { return !cause_.empty(); }
  bool at_once() const { return at_once_; }  // A second SIGINT came.
  int signal() const { return signal_; }
  bool command_has_signal() const { return command_has_signal_; }
  const std::string& cause() const { return cause_; }
  bool interrupted() const;  // By Ctrl-C.

  absl::Duration grace() const { return grace_; }
  absl::Duration grace_left() const;
  // For what is left to do at a command's end. Whoever pressed Ctrl-C can press it again.
  absl::Duration time_for_last_work() const;

  // Runs the loop until `done` holds, `limit` has passed or the user insists on quitting.
  bool Await(const std::function<bool()>& done, absl::Duration limit = absl::InfiniteDuration());

 private:
  EventLoop& loop_;
  Console& console_;
  const int64_t started_ns_;
  absl::Duration grace_;
  EventLoop::Watch time_limit_;

  std::string cause_;
  int signal_ = 0;
  bool command_has_signal_ = false;
  bool at_once_ = false;
  int64_t requested_ns_ = 0;
  int64_t interrupted_ns_ = 0;
};

}  // namespace relight
