// What a run spent its time on, and which of its steps had to be done again. No I/O.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "proto/journal/journal.pb.h"

namespace relight {

// Its clock gives seconds since the first event, stands still between commands, and never runs
// backwards. Any event may be missing, and any number out of range. Not thread-safe.
class Timeline {
 public:
  enum Activity { kTraining, kLost, kStarting, kRecovering, kHanging, kDiagnosing, kEnding };
  static constexpr int kActivities = kEnding + 1;

  struct Steps {
    int64_t first = 0;
    int64_t last = 0;
    int64_t kept = 0;  // Those beyond were undone.
  };
  struct Attempt {
    double begin = 0;
    double trains_from = 0;
    double trains_until = 0;
    double end = 0;
    std::optional<Steps> steps;  // Nothing for a script, or before the restore.
    bool begins_command = false;
    bool diagnostic = false;
    bool ended = false;
    pb::FailureKind fault = pb::NO_FAILURE;
  };
  struct Stretch {
    Activity activity;
    double begin;
    double end;
  };

  void Add(const pb::Event& event);

  double now() const { return now_; }
  double seconds_between_commands() const { return between_commands_; }
  const std::vector<Attempt>& attempts() const { return attempts_; }
  // False for a script without the library.
  bool has_steps() const { return has_steps_; }
  int64_t lost_steps() const { return lost_steps_; }
  std::optional<int64_t> last_step_unix_ms() const { return last_step_unix_ms_; }

  // In order, and with no gap from 0 to now().
  void ForEachStretch(absl::FunctionRef<void(const Stretch&)> visit) const;
  std::array<double, kActivities> SecondsByActivity() const;

  // In steps a second, while training: over about the last minute, and over the whole run.
  std::optional<double> recent_speed() const { return recent_speed_; }
  std::optional<double> MeanSpeed() const;

 private:
  struct Mark {
    double time;
    int64_t step;
  };

  void Tick(const pb::Event& event);
  void BeginAttempt(bool begins_command);
  void TrainFrom(int64_t step);
  void Reach(int64_t step);
  void UndoBeyond(int64_t step);

  double now_ = 0;
  double between_commands_ = 0;
  int64_t unix_ms_ = 0;
  bool command_ended_ = false;
  bool launched_ = false;  // The last attempt's Launched has come.
  bool has_steps_ = false;
  std::vector<Attempt> attempts_;
  std::vector<size_t> counting_;  // The attempts that may have steps that count.
  int64_t lost_steps_ = 0;
  std::deque<Mark> recent_;
  std::optional<double> recent_speed_;
  std::optional<int64_t> last_step_unix_ms_;
};

}  // namespace relight
