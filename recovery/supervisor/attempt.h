// Watches the workers's worker from its start to its end.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "recovery/supervisor/parts.h"

namespace relight {

class Attempt {
 public:
  struct Setup {
    int number = 1;
    bool diagnostic = false;
    bool from_standby = false;
    absl::Duration time_limit = absl::InfiniteDuration();
    std::function<void()> each_turn = [] {};  // Of the loop. It may wait.
  };

  Attempt(Parts& parts, const Setup& setup);

  // Returns once the worker is gone; or as soon as it reports a dead context, if a standby is there
  // to take over.
  void Watch();

  // Keeps the worker's output in the run directory, if there is one by now.
  void KeepLog();

  const Setup& setup() const { return setup_; }
  Worker& worker() const { return worker_; }
  const std::optional<std::string>& hang() const { return hang_; }
  // Whether it had a job that spans machines under way.
  bool spans_machines() const { return spans_machines_; }
  bool timed_out() const { return timed_out_; }
  absl::Duration lifetime() const { return Since(started_ns_); }
  const std::string& log_path() const { return log_path_; }

 private:
  void ServeWorkers();
  void LookForHang();
  void PassStopOn();
  void BoundWhatIsLeft();
  void FollowOtherMachines();
  void EndRanksTogether();
  bool StandbyCanTakeOverNow() const;

  Parts& parts_;
  const Setup setup_;
  Worker& worker_;
  const int64_t started_ns_ = MonotonicNanos();
  std::string log_dir_;
  std::string log_path_;
  std::optional<std::string> hang_;
  bool timed_out_ = false;
  bool spans_machines_ = false;
  bool stop_passed_on_ = false;
  bool worker_has_stopped_ = false;
};

}  // namespace relight
