#include "runtime/run/commit_hold.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/advice.h"
#include "base/error.h"
#include "checkpoint/store/lineage.h"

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

CommitHold::CommitHold(const Restorer& restorer, pb::ToWorker::Plan plan, const Program& program,
                       const pb::Options& options, const Group& group) {
  const pb::StateId& restored = restorer.state().id();
  const std::optional<pb::StateId>& left = restorer.search().left_early();
  const bool passes_left = left && (!restorer.source() || Newer(*left, restored));
  const int64_t passed_over =
      std::max(restorer.search().highest_step_passed_over(), passes_left ? left->step() : -1);
  // An audit's second run only compares.
  const bool goes_back = plan.has_older_than() && restored.step() < plan.older_than() &&
                         plan.recheck().results_size() != 1;
  Reason reason = kNone;
  if (passes_left || passed_over > restored.step()) reason = kPassedOver;
  if (goes_back) reason = kRolledBack;
  if (restorer.loaded_partly()) reason = kPartial;
  if (plan.has_resume_step()) reason = kChosen;

  if (!plan.has_origin()) AddEndOfRelease010(program, restorer.state(), plan);
  const bool resumes = restorer.source() || passes_left;
  const std::string changes = resumes && group.leads() ? TellChanges(program, plan) : "";
  const bool at_end = plan.has_ended() &&
                      SameState(plan.ended(), passes_left && reason != kChosen ? *left : restored);
  const bool refuses = at_end && !changes.empty() && !options.allow_changes();

  int64_t leaders[] = {reason, restorer.loaded_partly(), goes_back,
                       refuses ? plan.ended().step() : -1};
  group.Share(leaders);
  const auto [why, partial, rolled_back, ended_step] = leaders;
  rolled_back_ = rolled_back != 0;
  by_choice_ = plan.starts_over() || why == kChosen || why == kPartial;
  if (why != kNone) {
    fork_.emplace().set_step(restored.step());
    fork_->set_reason(kReasons[why]);
    fork_->set_partial(partial != 0);
    // An early stop's result comes again only under the same program and arguments.
    if (!by_choice_ && (!at_end || changes.empty())) {
      fork_->set_discards_through(std::max(passed_over, plan.furthest_step()));
    }
  }
  if (fork_ || by_choice_) through_step_ = restored.step();
  if (ended_step < 0) return;
  through_step_ = ended_step;
  refusal_ = EndedOtherwise(options.dir(), ended_step,
                            group.leads() ? changes : "other arguments or another program");
}

bool CommitHold::EndsAt(const pb::State& heading, bool is_best) const {
  // What Relight passed over by itself must not cost the run its final or its best state.
  const bool must_commit = (heading.finished() || is_best) && !by_choice_ && refusal_.ok();
  return holds() && !heading.left_early() && (heading.id().step() > *through_step_ || must_commit);
}

}  // namespace relight
