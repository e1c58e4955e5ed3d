#include "runtime/run/loop.h"

#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/advice.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"

namespace relight {
namespace {

constexpr int64_t kAfterLastBatch = std::numeric_limits<int64_t>::max();

constexpr int64_t kNoTotalOfEpochs = std::numeric_limits<int64_t>::max();

constexpr size_t kMostOuterBytes = 256 << 10;  // Every snapshot of the epoch carries them.
constexpr int kMostOuterValues = 256;

}  // namespace

absl::Status Loop::Restore(Kind kind, int64_t total) {
  if (kind_ != Kind::kNone)
    return MisuseError("a run has one loop, and this one's has already begun");
  if (total < 0) return MisuseError(absl::StrCat("a loop cannot have a length of ", total));
  kind_ = kind;
  total_ = total;
  const absl::Status restored = run_.Restore([this]() -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(over_, Judge());
    return over_;
  });
  failed_ = !restored.ok();
  over_ |= failed_;
  if (!over_) heading_.set_goal(total);
  return restored;
}

absl::StatusOr<bool> Loop::Judge() {
  const pb::Position& position = heading_.position();
  const bool in_steps = kind_ == Kind::kSteps;
  const int64_t reached = in_steps ? step() : position.epoch() + position.mid_epoch();
  const bool has_total = !in_steps || total_ != 0;
  if (has_total && total_ < reached && !run_.restarted()) {
    return MismatchError(absl::StrCat("the run in ", run_.options().dir(), " has reached ", reached,
                                      in_steps ? " steps" : " epochs",
                                      ", but the loop is asked for only ", total_,
                                      ". Go back with ", OptionAdvice("resume-step", "STEP"),
                                      ", or start over with ", OptionAdvice("fresh"), "."));
  }
  // A run that was finished early stays so, unless it is now asked for more than it was then.
  const bool asks_more = total_ > std::max(heading_.goal(), reached);
  const bool done = heading_.finished() && !asks_more;
  // With no total, only the loop's end shows whether it was asked for more.
  if (has_total && !asks_more && (done || total_ != kNoTotalOfEpochs)) {
    RETURN_IF_ERROR(run_.TakeRefusal());
  }
  return done;
}

absl::StatusOr<bool> Loop::BeginAudit(bool may_span) {
  const bool in_step = !over_ && (kind_ == Kind::kSteps || in_batch_ || epoch_is_step_);
  return in_step ? BeginAuditOfStep(may_span) : false;
}

absl::StatusOr<bool> Loop::BeginAuditOfStep(bool may_span) {
  ASSIGN_OR_RETURN(const bool copied, run_.auditor()->BeginStep(may_span));
  if (copied) run_.logs().Remember();
  return copied;
}

absl::StatusOr<bool> Loop::EndAudit() {
  if (run_.auditor() == nullptr) return false;
  RETURN_IF_ERROR(run_.trainer().EndStep());
  Auditor& auditor = *run_.auditor();
  run_.logs().StepEnded(auditor.is_second_run());  // The audit may go on in another process.
  absl::StatusOr<bool> goes_back = auditor.EndStep(/*adapts=*/is_interpreted_);
  run_.logs().StepEnded(auditor.is_second_run());
  return goes_back;
}

absl::StatusOr<bool> Loop::BeginStep() {
  ASSIGN_OR_RETURN(const bool begun, run_.BeginStep());
  if (begun && !is_interpreted_) {
    RETURN_IF_ERROR(BeginAuditOfStep(/*may_span=*/true).status());
  }
  return begun;
}

absl::StatusOr<bool> Loop::EndStep() {
  RETURN_IF_ERROR(run_.trainer().EndStep());
  ASSIGN_OR_RETURN(const bool again, is_interpreted_ ? false : EndAudit());
  if (again) RETURN_IF_ERROR(run_.auditor()->GoBack());
  return again;
}

Loop::Next Loop::FirstStep(int64_t total) {
  RETURN_IF_ERROR(Restore(Kind::kSteps, total));
  run_.ShowTotalSteps(total);
  if (over_) return std::nullopt;
  return StartStep();
}

Loop::Next Loop::StepDone() {
  if (kind_ != Kind::kSteps || failed_)
    return MisuseError("StepDone must follow a successful Restore");
  // A trainer that owns its loop may go on beyond what was its end.
  if (std::exchange(over_, false)) heading_.set_goal(total_ = 0);
  heading_.set_left_early(false);
  ASSIGN_OR_RETURN(const bool again, EndStep());
  if (again) return step();
  CountStep();
  return StartStep();
}

Loop::Next Loop::StartStep() {
  for (; total_ == 0 || step() < total_; CountStep()) {
    RETURN_IF_ERROR(run_.Boundary(true));
    ASSIGN_OR_RETURN(const bool begun, BeginStep());
    if (!begun) continue;
    if (total_ == 0 && !run_.group().several() && !is_interpreted_) {
      RETURN_IF_ERROR(liveness_.Note(run_.tracked()));
      open_step_ = step();
    }
    return step();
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
  if (replaying_) return ReplayDiverged();
  if (in_batch_) RETURN_IF_ERROR(LeaveBatches());
  if (inner_loops_ == 0) {  // With no inner loop, the epoch is the step.
    ASSIGN_OR_RETURN(const bool again, EndStep());
    if (again) return heading_.position().epoch();
    CountStep();
  }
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

absl::Status Loop::ReplayDiverged() const {
  return MismatchError(absl::StrCat(
      "the saved state stands in inner loop ", heading_.position().loop() + 1, " of epoch ",
      heading_.position().epoch(), ", but this time that epoch ended after ", inner_loops_,
      ". What decides an epoch's course must be a tracked plain value."));
}

Loop::Next Loop::StartEpoch() {
  const bool epochs_are_steps = std::exchange(inner_loops_, 0) == 0;
  pb::Position& position = *heading_.mutable_position();
  while (position.epoch() < total_) {
    RETURN_IF_ERROR(run_.Boundary(false));
    // Only where each epoch so far was one step can this one be taken for a step.
    epoch_is_step_ = epochs_are_steps && step() > 0 && step() == position.epoch();
    ASSIGN_OR_RETURN(const bool begun, epoch_is_step_ ? BeginStep() : true);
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
  if (kind_ != Kind::kEpochs || over_)
    return MisuseError("a loop over batches must be within an epoch");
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
    ASSIGN_OR_RETURN(const bool again, EndStep());
    if (again) return position.batch();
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
    ASSIGN_OR_RETURN(in_batch_, BeginStep());
    if (in_batch_) return position.batch();
    CountStep();
    position.set_batch(position.batch() + 1);
  }
  RETURN_IF_ERROR(EndBatches());
  return std::nullopt;
}

absl::Status Loop::LeaveBatches() {
  if (!std::exchange(in_batch_, false)) return absl::OkStatus();
  RETURN_IF_ERROR(run_.StopIfTrainerSawSignal());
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

absl::Status Loop::CountToEnd(bool mid_step) {
  if (mid_step || kind_ == Kind::kEpochs) RETURN_IF_ERROR(run_.StopIfTrainerSawSignal());
  if (kind_ == Kind::kSteps) {
    if (mid_step) CountStep();
    return absl::OkStatus();
  }
  if (replaying_) return ReplayDiverged();
  if (in_batch_ || epoch_is_step_) CountStep();
  CountEpoch();  // So that a longer run goes on with the next.
  return absl::OkStatus();
}

absl::Status Loop::Finish(bool mid_step) {
  if (kind_ == Kind::kNone) return MisuseError("a run cannot finish before its loop has begun");
  if (over_) return run_.TakeRefusal();
  RETURN_IF_ERROR(CountToEnd(mid_step));
  return End();
}

absl::Status Loop::Leave(bool mid_step) {
  if (kind_ == Kind::kNone || over_) return run_.TakeRefusal();
  if (in_batch_) {
    // No boundary: the batch is whole only if the program goes on to the next one.
    RETURN_IF_ERROR(run_.StopIfTrainerSawSignal());
    AbandonBatches();
    return NoteOuterValues();
  }
  RETURN_IF_ERROR(CountToEnd(mid_step));
  RETURN_IF_ERROR(run_.tracked().Refresh());
  RETURN_IF_ERROR(run_.tracked().Gather());
  return End(/*left_early=*/true);
}

absl::Status Loop::Close() {
  if (is_interpreted_ || failed_ || !run_.stop().ok()) return absl::OkStatus();
  if (over_) return run_.TakeRefusal();
  run_.CheckOnExit(/*may_call_trainer=*/false);
  if (open_step_ != step()) return absl::OkStatus();
  if (liveness_.Holds(run_.tracked())) return End(/*left_early=*/true);
  Say("the loop was left at step ", step(),
      " without Finish. The same command goes on from the newest whole step that is saved.");
  return absl::OkStatus();
}

absl::Status Loop::End(bool left_early) {
  over_ = true;
  heading_.set_finished(!left_early);
  heading_.set_left_early(left_early);
  return run_.End();
}

}  // namespace relight
