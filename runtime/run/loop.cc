#include "runtime/run/loop.h"

#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/exit_code.h"
#include "base/status_macros.h"

namespace relight {
namespace {

constexpr int64_t kAfterLastBatch = std::numeric_limits<int64_t>::max();

constexpr size_t kMostOuterBytes = 256 << 10;  // Every snapshot of the epoch carries them.
constexpr int kMostOuterValues = 256;

absl::Status Misuse(std::string_view message) { return ExitError(kExitUsage, message); }

}  // namespace

absl::Status Loop::Restore(Kind kind, int64_t total) {
  if (kind_ != Kind::kNone) return Misuse("a run has one loop, and this one's has already begun");
  if (total < 0) return Misuse(absl::StrCat("a loop cannot have a length of ", total));
  kind_ = kind;
  total_ = total;
  const absl::Status restored = run_.Restore([this] { return IsDone(); });
  over_ = !restored.ok() || IsDone();
  if (!over_) heading_.set_goal(total);
  failed_ = !restored.ok();
  return restored;
}

// A run that ended with `break` stays finished, unless it is now asked for more than it was then.
bool Loop::IsDone() const {
  if (!heading_.finished()) return false;
  const int64_t reached = kind_ == Kind::kSteps ? step() : heading_.position().epoch();
  return total_ <= heading_.goal() || total_ <= reached;
}

Loop::Next Loop::FirstStep(int64_t total) {
  RETURN_IF_ERROR(Restore(Kind::kSteps, total));
  run_.ShowTotalSteps(total);
  if (over_) return std::nullopt;
  return StartStep();
}

Loop::Next Loop::StepDone() {
  if (kind_ != Kind::kSteps || failed_) return Misuse("StepDone must follow a successful Restore");
  // A trainer that owns its loop may go on beyond what was its end.
  if (std::exchange(over_, false)) heading_.set_goal(total_ = 0);
  CountStep();
  return StartStep();
}

Loop::Next Loop::StartStep() {
  for (; total_ == 0 || step() < total_; CountStep()) {
    RETURN_IF_ERROR(run_.Boundary(true));
    ASSIGN_OR_RETURN(const bool begun, run_.BeginStep());
    if (begun) return step();
  }
  RETURN_IF_ERROR(End());
  return std::nullopt;
}

Loop::Next Loop::NextEpoch(int64_t total) {
  if (kind_ != Kind::kEpochs) {
    RETURN_IF_ERROR(Restore(Kind::kEpochs, total));
    if (over_) return std::nullopt;
    replaying_ = heading_.position().mid_epoch() && heading_.position().epoch() < total_;
    if (!replaying_) return StartEpoch();
    RETURN_IF_ERROR(RecallOuterValues());
    return heading_.position().epoch();
  }
  if (over_) return std::nullopt;
  if (replaying_) return ReplayWentAstray();
  if (in_batch_) RETURN_IF_ERROR(LeaveBatches());
  if (inner_loops_ == 0) CountStep();  // With no inner loop, the epoch is the step.
  CountEpoch();
  return StartEpoch();
}

void Loop::CountEpoch() {
  const int64_t next = heading_.position().epoch() + 1;
  heading_.clear_position();
  heading_.mutable_position()->set_epoch(next);
}

absl::Status Loop::NoteOuterValues() {
  pb::Position& position = *heading_.mutable_position();
  const size_t used = position.ByteSizeLong();
  if (position.outer_values_size() != inner_loops_ || inner_loops_ == kMostOuterValues ||
      used > kMostOuterBytes) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(run_.tracked().Refresh());
  if (auto values = run_.tracked().CopyValues(kMostOuterBytes - used)) {
    *position.add_outer_values() = *std::move(values);
  }
  return absl::OkStatus();
}

absl::Status Loop::RecallOuterValues() {
  if (inner_loops_ >= heading_.position().outer_values_size()) return absl::OkStatus();
  RETURN_IF_ERROR(run_.tracked().Refresh());
  run_.tracked().SetValues(heading_.position().outer_values(inner_loops_));
  return absl::OkStatus();
}

absl::Status Loop::ReplayWentAstray() const {
  return ExitError(
      kExitBadCheckpoint,
      absl::StrCat("the saved state stands in inner loop ", heading_.position().loop() + 1,
                   " of epoch ", heading_.position().epoch(),
                   ", but this time that epoch ended after ", inner_loops_,
                   ". What decides an epoch's course must be a tracked plain value."));
}

Loop::Next Loop::StartEpoch() {
  const bool epochs_are_steps = std::exchange(inner_loops_, 0) == 0;
  pb::Position& position = *heading_.mutable_position();
  while (position.epoch() < total_) {
    RETURN_IF_ERROR(run_.Boundary(false));
    // Only where each epoch so far was one step can this one be taken for a step.
    epoch_is_step_ = epochs_are_steps && step() > 0 && step() == position.epoch();
    ASSIGN_OR_RETURN(const bool begun, epoch_is_step_ ? run_.BeginStep() : true);
    if (begun) {
      RETURN_IF_ERROR(NoteOuterValues());
      return position.epoch();
    }
    CountStep();
    position.set_epoch(position.epoch() + 1);
  }
  RETURN_IF_ERROR(End());
  return std::nullopt;
}

Loop::Next Loop::NextBatch(int64_t total) {
  if (kind_ != Kind::kEpochs || over_) return Misuse("a loop over batches must be within an epoch");
  pb::Position& position = *heading_.mutable_position();
  epoch_is_step_ = false;
  if (replaying_) {
    if (inner_loops_ < position.loop()) {
      ++inner_loops_;
      RETURN_IF_ERROR(RecallOuterValues());
      return std::nullopt;
    }
    replaying_ = false;
    RETURN_IF_ERROR(run_.RestoreAgain());
  } else if (in_batch_ && total < 0) {
    position.set_batch(kAfterLastBatch);
  } else if (in_batch_) {
    CountStep();
    position.set_batch(position.batch() + 1);
  } else {
    position.set_mid_epoch(true);
    position.set_loop(inner_loops_);
    position.set_batch(0);
  }

  in_batch_ = false;
  while (position.batch() < total) {
    RETURN_IF_ERROR(run_.Boundary(true));
    ASSIGN_OR_RETURN(in_batch_, run_.BeginStep());
    if (in_batch_) return position.batch();
    CountStep();
    position.set_batch(position.batch() + 1);
  }
  RETURN_IF_ERROR(EndBatches());
  return std::nullopt;
}

absl::Status Loop::LeaveBatches() {
  if (!std::exchange(in_batch_, false)) return absl::OkStatus();
  run_.LeaveIfTrainerSawStop();
  CountStep();
  heading_.mutable_position()->set_batch(kAfterLastBatch);
  return EndBatches();
}

void Loop::AbandonBatches() {
  if (!std::exchange(in_batch_, false)) return;
  CountStep();
  ++inner_loops_;
}

// A fault in what follows, such as validation, then costs no training.
absl::Status Loop::EndBatches() {
  ++inner_loops_;
  RETURN_IF_ERROR(run_.Boundary(false));
  return NoteOuterValues();
}

absl::Status Loop::Finish(bool mid_step) {
  if (kind_ == Kind::kNone) return Misuse("a run cannot finish before its loop has begun");
  if (over_) return absl::OkStatus();
  if (mid_step || kind_ == Kind::kEpochs) run_.LeaveIfTrainerSawStop();
  if (kind_ == Kind::kSteps) {
    if (mid_step) CountStep();
    return End();
  }
  if (replaying_) return ReplayWentAstray();
  if (in_batch_ || epoch_is_step_) CountStep();
  CountEpoch();  // So that a longer run goes on with the next.
  return End();
}

absl::Status Loop::End() {
  over_ = true;
  return run_.Finish();
}

}  // namespace relight
