// Run's restore.
#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/advice.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/store/lineage.h"
#include "proto/json.h"
#include "runtime/link/heartbeat.h"
#include "runtime/link/leave.h"
#include "runtime/run/metrics.h"
#include "runtime/run/run.h"
#include "runtime/state/transfer.h"

namespace relight {
namespace {

// Lets retention delete that final state. One that has dropped off the list is set aside instead.
void NoteContinuedEnd(const pb::State& end, pb::Kept& kept) {
  constexpr int kMostEnds = 32;
  auto& ends = *kept.mutable_continued_ends();
  if (ends.size() == kMostEnds) ends.erase(ends.begin());
  ends.Add(end.taken_unix_ms());
}

}  // namespace

absl::StatusOr<Restorer*> Run::Saved() {
  if (tiers_) return MisuseError("saved entries can be read only before the loop");
  checks_.AskedWhatIsSaved();
  RETURN_IF_ERROR(MakeRestorer());
  return &*restorer_;
}

void Run::SettleSeed(uint32_t launched, std::optional<uint32_t> saved) {
  if (!link_.supervised()) return;
  int64_t seed = saved.value_or(seed_if_new_);
  group_.Share({&seed, 1});
  pb::FromWorker note;
  note.set_seed(seed);
  link_.Note(note);
  if (group_.First(seed != launched) < group_.size()) {
    Leave(pb::FromWorker::Leaving::NEEDS_OTHER_SEED);
  }
}

// Many trainers take the CPU when they find no GPU, as after a fault that took it off the bus.
absl::Status Run::CheckGpuIsKept() const {
  const bool was_requeued = std::getenv("SLURM_RESTART_COUNT") != nullptr && restorer_->source() &&
                            restorer_->state().environment().contains("cuda_driver");
  if (device_->gpu() != nullptr || (!needs_gpu_ && !was_requeued)) return absl::OkStatus();
  return EnvironmentError(
      "this run trained on a GPU, but the program has come back on the CPU. See "
      "`relight doctor`. To go on without a GPU, start the command again yourself.");
}

absl::Status Run::MakeRestorer() {
  if (restorer_) return absl::OkStatus();
  RETURN_IF_ERROR(device_->Synchronize());
  RETURN_IF_ERROR(group_.several() ? RequestPlanTogether() : RequestPlan());
  restorer_.emplace(options_, plan_, adopted_, store_, group_);
  return absl::OkStatus();
}

absl::Status Run::LearnFrozen() {
  RETURN_IF_ERROR(Quiesce());
  frozen_.Forget();
  return frozen_.Learn(device_->gpu());
}

absl::Status Run::RequestPlan() {
  pb::FromWorker request;
  request.mutable_resume()->set_rank(group_.rank());
  request.mutable_resume()->set_ranks(group_.size());
  *request.mutable_resume()->mutable_origin() = spec_.program.ToOrigin();
  std::vector<UniqueFd> descriptors;
  ASSIGN_OR_RETURN(pb::ToWorker reply, link_.Request(request, &descriptors));
  plan_ = std::move(*reply.mutable_plan());
  history_ = plan_.history();
  ASSIGN_OR_RETURN(adopted_, AdoptSlots(plan_.slots(), std::move(descriptors), device_->gpu()));
  return absl::OkStatus();
}

absl::Status Run::Restore(const std::function<absl::StatusOr<bool>()>& judge) {
  if (device_->Capturing()) return MisuseError("the loop cannot begin during a capture");
  if (spec_.uses_cuda && device_->gpu() == nullptr) RETURN_IF_ERROR(UseGpu(nullptr));
  // In this order, a standby reads them before it waits for its takeover.
  RETURN_IF_ERROR(LearnFrozen());
  RETURN_IF_ERROR(MakeRestorer());
  checks_.LoopBegins();
  RETURN_IF_ERROR(
      group_.AllOk(restorer_->Restore(tracked_, frozen_, spec_.fingerprint, device_->gpu())));

  RETURN_IF_ERROR(group_.AllOk(CheckGpuIsKept()));

  const std::optional<RestoreCandidate>& source = restorer_->source();
  if (!source && spec_.was_said_to_resume && !link_.supervised()) {
    return MisuseError(absl::StrCat("WillResume said that the run in ", options_.dir(),
                                    " resumes, but it starts at its beginning. To start over, use ",
                                    OptionAdvice("fresh"), ", which WillResume sees."));
  }
  if (!source && (was_standby_ || spec_.was_said_to_resume || restorer_->touched_trainer())) {
    // The trainer's memory is no longer what the beginning needs.
    if (plan_.predecessor_alive()) link_.PredecessorGone(true);
    for (Slot* slot : restorer_->search().damaged_slots()) slot->Unmark();
    for (const std::string& line : restorer_->search().passed_over()) Say("passed over ", line);
    Leave(pb::FromWorker::Leaving::NEEDS_COLD_START);
  }

  Start start;
  start.damaged = restorer_->search().damaged_slots();
  if (source) {
    const pb::State& saved = restorer_->state();
    *heading_.mutable_id() = start.id = saved.id();
    *heading_.mutable_position() = saved.position();
    *heading_.mutable_best_metrics() = saved.best_metrics();
    *heading_.mutable_kept() = saved.kept();
    if (saved.finished()) NoteContinuedEnd(saved, *heading_.mutable_kept());
    if (saved.has_kept() && !saved.kept().best().contains(options_.keep_best())) {
      heading_.mutable_best_metrics()->erase(MetricOf(options_.keep_best()));
    }
    heading_.set_finished(saved.finished());
    heading_.set_goal(saved.goal());
    start.tier = source->tier;
    start.slot = source->slot;
    if (source->slot != nullptr)
      start.last_checkpoint_ns = source->slot->label().last_checkpoint_ns;
  }
  last_boundary_ = start.id;
  first_step_ = start.id.step();
  PlanBeginning();
  ASSIGN_OR_RETURN(const bool done, judge());
  if (group_.several()) {
    consensus_.emplace(group_, options_, first_step_);
    int64_t goes_back = plan_.has_older_than() && first_step_ < plan_.older_than();
    group_.Share({&goes_back, 1});
    // Not all ranks have these, and they would crowd out what all do have.
    for (Slot* slot : NewestFirst(adopted_, history_, pb::DEVICE)) {
      if (goes_back == 0 && Newer(slot->state(), start.id)) start.damaged.push_back(slot);
    }
  }
  heading_.set_run_id(history_.run_id());
  heading_.set_fingerprint(spec_.fingerprint);
  skipped_steps_ = SkippedSteps(history_);
  drills_.emplace(plan_);
  tiers_.emplace(
      Tiers::Parts{link_, options_, history_, store_, tracked_, frozen_, device_, group_}, plan_,
      std::move(adopted_), start);

  on_disk_as_it_is_ = start.tier == pb::DISK || start.tier == pb::MIRROR;
  RETURN_IF_ERROR(AfterLoad());
  SayRestored(done);
  return absl::OkStatus();
}

absl::Status Run::RestoreAgain() {
  RETURN_IF_ERROR(LearnFrozen());
  RETURN_IF_ERROR(restorer_->RestoreAgain(tracked_, frozen_, spec_.fingerprint, device_->gpu()));
  // What the epoch's first lines measured, they measured on the way to this state.
  heading_.clear_metrics();
  *heading_.mutable_best_metrics() = restorer_->state().best_metrics();
  save_wanted_ = is_best_ = false;
  return AfterLoad();
}

absl::Status Run::AfterLoad() {
  RETURN_IF_ERROR(frozen_.Learn(device_->gpu()));
  RETURN_IF_ERROR(WatchFiniteEntries());
  if (!restorer_->source()) return absl::OkStatus();
  for (size_t i = 0; i < on_restore_.size(); ++i) {  // A hook may add another.
    RETURN_IF_ERROR(Hook(on_restore_[i])(first_step_));
  }
  return absl::OkStatus();
}

absl::Status Run::WatchFiniteEntries() {
  RETURN_IF_ERROR(tracked_.GatherScanned());
  const StateView& view = tracked_.changing();
  std::vector<Move> moves(view.size());
  for (int i = 0; i < view.size(); ++i) {
    if (view.regions[i].mask != 0) moves[i].from = view.regions[i];
  }
  ASSIGN_OR_RETURN(const std::vector<Scan> scans, CopyAndScan(device_->gpu(), moves));
  for (int i = 0; i < view.size(); ++i) tracked_.Watch(i, scans[i].non_finite == 0);
  return absl::OkStatus();
}

void Run::SayRestored(bool done) {
  SharedProgress& progress = link_.progress();
  progress.first_step = progress.host_step = progress.steps_done = first_step_;
  Beat(progress, done ? SharedProgress::kAfterLoop : SharedProgress::kBetweenLoops);
  if (!done) stop_signals_.emplace();

  pb::FromWorker note;
  pb::FromWorker::Restored& restored = *note.mutable_restored();
  if (const std::optional<RestoreCandidate>& source = restorer_->source())
    restored.set_tier(source->tier);
  *restored.mutable_id() = last_boundary_;
  restored.set_finished(done);
  restored.set_passed_left_early(restorer_->search().left_early().has_value());
  restored.set_job_id(heading_.job_id());
  restored.set_uses_gpu(device_->gpu() != nullptr);
  restored.set_state_bytes(StoredBytes(tracked_.changing().state));
  constexpr size_t kMostLines = 20;  // They must fit in one message.
  for (size_t i = 0; i < std::min(kMostLines, restorer_->search().passed_over().size()); ++i) {
    restored.add_passed_over(ValidUtf8(restorer_->search().passed_over()[i]));
  }
  restored.set_monotonic_ns(MonotonicNanos());
  link_.Note(note);
}

}  // namespace relight
