// What to do after an attempt has failed. A pure function: it reads no clock and touches nothing.
#pragma once

#include <optional>

#include "absl/time/time.h"
#include "proto/fault.pb.h"

namespace relight {

struct PolicyLimits {
  bool may_restart = true;  // False for a command that might start over.
  std::optional<int> max_restarts;
  int skips_left = 0;
  bool peers_can_rejoin = true;  // False if a new launch would wait for peers that never come.
  bool may_diagnose = true;      // False where no diagnostic rerun can be run.
};

struct Failure {
  // NO_FAILURE: a diagnostic rerun did not reproduce the fault.
  pb::FailureKind kind = pb::NO_FAILURE;
  bool progressed = false;  // The attempt got further than any before it.
  bool doubtful = false;    // That progress may be none: the same state may have been saved again.
  bool passing = false;     // A network's error, or a GPU that is busy.
  bool had_state = false;   // An earlier command made progress.
  bool diagnostic = false;  // It was a diagnostic rerun.
  bool step_can_be_skipped = false;
  bool gpu_is_bad = false;           // It failed its check, or keeps corrupting steps.
  bool was_rejected_before = false;  // The trainer has rejected the same step twice in a row.
  // A script failed at once on a checkpoint of its own, and has an older one.
  bool suspect_checkpoint = false;
};

// All that the policy remembers. Start with a default one.
struct PolicyState {
  int restarts = 0;
  int doubts = 0;  // Doubtful progress that was believed since the last that was sure.
  bool has_progressed = false;
  // The rest is cleared by progress and by a skip.
  int faults = 0;
  int bad_steps = 0;
  int out_of_memory = 0;
  int waits = 0;  // For storage, or for an error to pass.
  bool diagnosed = false;
  bool tried_same_checkpoint = false;
  bool tried_older_checkpoint = false;
};

struct Decision {
  enum Action {
    kRestart,
    kRestartFromOlder,
    kDiagnose,
    kSkipStep,
    // The run ends after these.
    kPassOn,  // With the command's own exit code.
    kBadEnvironment,
    kBadGpu,
    kOutOfRestarts,
    kNoPeers,
    kGiveUp,
  };

  bool ends_run() const { return action >= kPassOn; }

  Action action = kGiveUp;
  bool before_progress = false;  // After progress this failure would have been retried.
  bool passing = false;          // As in Failure.
  absl::Duration delay;          // Before the next attempt.
  PolicyState state;             // For the next call.
};

// No sequence of failures without progress or a skip gets more restarts than this.
inline constexpr int kMostRestartsWithoutProgress = 15;
// Doubtful progress counts as progress this many times, until some is sure.
inline constexpr int kMostDoubts = 5;

Decision Decide(const PolicyLimits& limits, PolicyState state, Failure failure);

}  // namespace relight
