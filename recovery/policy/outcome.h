// All that is known of an attempt that has ended, as one value.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "base/process_exit.h"
#include "recovery/classify/classifier.h"
#include "recovery/policy/blame.h"

namespace relight {

// With several ranks, "the trainer" is the rank that failed first, or else the lowest.
struct AttemptOutcome {
  // How it was started.
  bool diagnostic = false;
  bool from_standby = false;
  bool forked = false;  // By the preloader.
  bool uses_library = false;

  // How it ended. There is no exit yet if a standby takes over at once.
  std::optional<Exit> exit;  // For a rank that failed, that is not how its launcher ended.
  int launch_signal = 0;     // What killed the command's main process.
  std::optional<int> trainer_exit_code;
  std::optional<int> failed_rank;
  std::optional<std::string> hang;  // What showed one, if the supervisor ended it for that.
  bool timed_out = false;           // A diagnostic rerun reached its limit.
  bool oom_killer_fired = false;
  int64_t ended_ns = 0;
  absl::Duration lifetime;

  bool has_ranks = false;
  bool spans_machines = false;
  bool behind_wrapper = false;  // The trainer is not the command's main process.
  bool vanished = false;        // It ended in mid-training, with no word and no exit handler.
  bool hides_failure = false;   // A trainer behind the wrapper has failed after its loop.

  // The trainer's own words and counts. Nothing in them is sure to be in range.
  TrainerReport report;
  std::optional<int64_t> steps_done;  // Nothing before the restore.
  int64_t host_step = 0;
  int64_t total_steps = 0;
  bool between_loops = false;
  std::string scopes;

  bool progressed = false;  // It got further than any attempt before it.
  bool doubtful = false;    // As in Failure.

  // What LogClassifier makes of its output.
  bool printed_sticky_error = false;
  Verdict explained;
  Verdict explained_as_failure;
};

}  // namespace relight
