// What a Run holds back until its command has really trained.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/advice.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"
#include "runtime/run/run.h"

namespace relight {
namespace {

// Why the states beyond the restored one no longer count.
enum Reason : int64_t { kNone, kChosen, kPartial, kRolledBack, kPassedOver };
constexpr const char* kReasons[] = {
    "", "resumed from a chosen step", "loaded a part of a checkpoint",
    "rolled back after a fault that came back", "a later checkpoint was damaged or not whole"};

absl::Status EndedOtherwise(const std::string& dir, int64_t step, std::string_view changes) {
  return MismatchError(absl::StrCat(
      "the run in ", dir, " has already ended, at step ", step, ", with ", changes,
      ". Its result would not be this command's. Train anew with ", OptionAdvice("fresh"),
      ", which sets it aside, or go on from it with ", OptionAdvice("allow-changes"), "."));
}

}  // namespace

void Run::PlanBeginning() {
  const std::optional<pb::StateId>& left = restorer_->search().left_early();
  const bool passes_left = left && (!restorer_->source() || Newer(*left, last_boundary_));
  const int64_t passed_over =
      std::max(restorer_->search().highest_step_passed_over(), passes_left ? left->step() : -1);
  Reason reason = kNone;
  if (passes_left || passed_over > first_step_) reason = kPassedOver;
  if (plan_.has_older_than() && first_step_ < plan_.older_than()) reason = kRolledBack;
  if (restorer_->loaded_partly()) reason = kPartial;
  if (plan_.has_resume_step()) reason = kChosen;

  if (!plan_.has_origin() && restorer_->source()) {
    AddEndOfRelease010(spec_.program, restorer_->state(), plan_);
  }
  const bool resumes = restorer_->source() || passes_left;
  const std::string changes = resumes && group_.leads() ? TellChanges(spec_.program, plan_) : "";
  const bool at_end =
      plan_.has_ended() &&
      SameState(plan_.ended(), passes_left && reason != kChosen ? *left : last_boundary_);
  const bool refuses = at_end && !changes.empty() && !options_.allow_changes();

  int64_t leaders[] = {reason, restorer_->loaded_partly(), refuses ? plan_.ended().step() : -1};
  group_.Share(leaders);
  const auto [why, partial, ended_step] = leaders;
  by_choice_ = plan_.starts_over() || why == kChosen || why == kPartial;
  if (why != kNone) {
    fork_.emplace().set_step(first_step_);
    fork_->set_reason(kReasons[why]);
    fork_->set_partial(partial != 0);
    // An early stop's result comes again only under the same program and arguments.
    if (!by_choice_ && (!at_end || changes.empty())) {
      fork_->set_discards_through(std::max(passed_over, plan_.furthest_step()));
    }
  }
  if (fork_ || by_choice_) held_through_ = first_step_;
  if (ended_step < 0) return;
  held_through_ = ended_step;
  refusal_ = EndedOtherwise(options_.dir(), ended_step,
                            group_.leads() ? changes : "other arguments or another program");
}

absl::StatusOr<bool> Run::BeginIfTrained() {
  if (!held_through_) return true;
  // What Relight passed over by itself must not cost the run its final or its best state.
  const bool must_commit = (heading_.finished() || is_best_) && !by_choice_ && refusal_.ok();
  if (heading_.left_early() || (heading_.id().step() <= *held_through_ && !must_commit)) {
    return false;
  }
  RETURN_IF_ERROR(device_->Synchronize());
  pb::FromWorker request;
  pb::FromWorker::Begin& begin = *request.mutable_begin();
  if (fork_) *begin.mutable_fork() = *fork_;
  absl::Status begun;
  if (group_.leads()) {
    const absl::StatusOr<pb::ToWorker> reply = link_.Request(request, nullptr);
    if (reply.ok()) history_ = reply->forked().history();
    begun = reply.status();
  }
  RETURN_IF_ERROR(group_.AllOk(begun));
  RETURN_IF_ERROR(ShareHistory());
  heading_.set_run_id(history_.run_id());
  tiers_->ForgetAbandoned();
  held_through_.reset();
  refusal_ = absl::OkStatus();
  return true;
}

}  // namespace relight
