// Step loops and epoch loops: where their boundaries are, and where they resume.
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/run/run.h"

namespace relight {

// Each call gives the next index, or nothing once its loop is over. Misuse has exit code 64.
class Loop {
 public:
  using Next = absl::StatusOr<std::optional<int64_t>>;

  explicit Loop(Run& run) : run_(run), heading_(run.heading()) {}

  // `total` is 0 if unknown.
  Next FirstStep(int64_t total);
  Next StepDone();

  Next NextEpoch(int64_t total);
  Next NextBatch(int64_t total);
  absl::Status LeaveBatches();
  void AbandonBatches();

  absl::Status Finish(bool mid_step);

  int64_t step() const { return heading_.id().step(); }

 private:
  enum class Kind { kNone, kSteps, kEpochs };

  absl::Status Restore(Kind kind, int64_t total);
  bool IsDone() const;
  void CountStep() { heading_.mutable_id()->set_step(step() + 1); }
  void CountEpoch();
  absl::Status NoteOuterValues();
  absl::Status RecallOuterValues();
  absl::Status ReplayWentAstray() const;
  Next StartStep();
  Next StartEpoch();
  absl::Status EndBatches();
  absl::Status End();

  Run& run_;
  pb::State& heading_;
  Kind kind_ = Kind::kNone;
  int64_t total_ = 0;
  bool over_ = false;
  bool failed_ = false;  // To restore.

  int64_t inner_loops_ = 0;  // Those of this epoch that have ended.
  bool in_batch_ = false;
  bool epoch_is_step_ = false;
  // The epoch's code is running again, up to the inner loop that the restored state stands in.
  bool replaying_ = false;
};

}  // namespace relight
