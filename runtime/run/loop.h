// Step loops and epoch loops: where their boundaries are, and where they resume.
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/run/run.h"
#include "runtime/state/liveness.h"

namespace relight {

// Each call gives the next index, or nothing once its loop is over. Misuse has kind kMisuse.
// For the training thread.
class Loop {
 public:
  using Next = absl::StatusOr<std::optional<int64_t>>;

  // An interpreter's binding always says when its loop is left, so Close has nothing to do for it.
  Loop(Run& run, bool is_interpreted)
      : run_(run), heading_(run.heading()), is_interpreted_(is_interpreted) {}

  // `total` is 0 if unknown.
  Next FirstStep(int64_t total);
  Next StepDone();

  Next NextEpoch(int64_t total);
  Next NextBatch(int64_t total);
  absl::Status LeaveBatches();
  void AbandonBatches();

  // An interpreter's binding calls these around a step's work. For other trainers the loop does.
  absl::StatusOr<bool> BeginAudit(bool may_span);
  absl::StatusOr<bool> EndAudit();

  absl::Status Finish(bool mid_step);
  // The innermost loop was left, by a `break` or over an error.
  absl::Status Leave(bool mid_step);
  // For a loop with no total that was neither finished nor left.
  absl::Status Close();

  int64_t step() const { return heading_.id().step(); }
  bool is_interpreted() const { return is_interpreted_; }
  int64_t inner_loops() const { return inner_loops_; }
  // -1 unless the epoch's code is running again.
  int64_t loop_to_reenter() const { return replaying_ ? heading_.position().loop() : -1; }

 private:
  enum class Kind { kNone, kSteps, kEpochs };

  absl::Status Restore(Kind kind, int64_t total);
  // Whether the restored state leaves nothing to do. An error if it is not this loop's to take.
  absl::StatusOr<bool> Judge();
  void CountStep() { heading_.mutable_id()->set_step(step() + 1); }
  void CountEpoch();
  absl::Status NoteOuterValues();
  absl::Status RecallOuterValues();
  absl::Status ReplayDiverged() const;
  absl::StatusOr<bool> BeginStep();
  absl::StatusOr<bool> BeginAuditOfStep(bool may_span);
  // True if the heading has gone back, and its step has begun again.
  absl::StatusOr<bool> EndStep();
  Next StartStep();
  Next StartEpoch();
  absl::Status EndBatches();
  absl::Status CountToEnd(bool mid_step);
  absl::Status End(bool left_early = false);

  Run& run_;
  pb::State& heading_;
  const bool is_interpreted_;
  Kind kind_ = Kind::kNone;
  int64_t total_ = 0;
  bool over_ = false;
  bool failed_ = false;  // To restore.
  Liveness liveness_;
  std::optional<int64_t> open_step_;  // Of a loop with no total, until it is left or fails.

  int64_t inner_loops_ = 0;  // Those of this epoch that have ended.
  bool in_batch_ = false;
  bool epoch_is_step_ = false;
  // The epoch's code is running again, up to the inner loop that the restored state stands in.
  bool replaying_ = false;
};

}  // namespace relight
