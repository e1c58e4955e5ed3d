#include "runtime/run/run.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/advice.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/store/history.h"
#include "checkpoint/store/lineage.h"
#include "proto/json.h"
#include "proto/options/folders.h"
#include "runtime/cuda/health.h"
#include "runtime/link/heartbeat.h"
#include "runtime/link/leave.h"
#include "runtime/run/exit_check.h"
#include "runtime/slots/room.h"
#include "runtime/tiers/multi_rank_tiers.h"
#include "runtime/tiers/single_rank_tiers.h"

namespace relight {

absl::StatusOr<pb::ToWorker::Opened> OpenDirectory(Link& link, const RunSpec& spec, bool preview) {
  if (spec.dir.empty()) return MisuseError("a run needs a directory");
  // As an absolute path, an address would pass for a folder.
  if (const absl::Status named = CheckFolderName(spec.dir); !named.ok()) {
    return MisuseError(
        absl::StrCat("the run directory cannot be '", spec.dir, "': ", named.message(), "."));
  }
  std::error_code ignored;
  pb::FromWorker request;
  request.mutable_open()->set_dir(std::filesystem::absolute(spec.dir, ignored));
  request.mutable_open()->mutable_settings()->insert(spec.settings.begin(), spec.settings.end());
  request.mutable_open()->set_most_machines(spec.group.MostMachines());
  request.mutable_open()->set_ranks(spec.group.size());
  request.mutable_open()->set_preview(preview);
  ASSIGN_OR_RETURN(pb::ToWorker reply, link.Request(request, nullptr));
  return std::move(*reply.mutable_opened());
}

absl::StatusOr<std::unique_ptr<Run>> Run::Open(const RunSpec& spec) {
  ASSIGN_OR_RETURN(Link * link, Link::Get());
  if (spec.group.several() && !link->supervised()) {
    return MisuseError(
        "a job of several ranks needs a supervisor on each machine. Put `relight run --` before "
        "its launcher.");
  }
  ASSIGN_OR_RETURN(pb::ToWorker::Opened opened, OpenDirectory(*link, spec, /*preview=*/false));
  std::unique_ptr<Run> run(new Run(*link, spec, std::move(opened)));
  if (spec.uses_cuda) RETURN_IF_ERROR(run->trainer_.FindGpu());
  return run;
}

Run::Run(Link& link, const RunSpec& spec, pb::ToWorker::Opened opened)
    : link_(link), spec_(spec), opened_(std::move(opened)) {
  if (opened_.has_state() || was_standby_) trainer_.checks().AllowMoves();
  link.progress().left_ns = 0;
  trainer_.OnRestore([this](int64_t) {
    logs_.WentBack(auditor_->is_second_run());
    return absl::OkStatus();
  });
}

Run::~Run() {
  NoteLeaving(link_.progress());
  if (trainer_.gpu() != nullptr) Probe("the end of the run");
  if (tiers_) Beat(link_.progress(), SharedProgress::kAfterLoop);
  restorer_.reset();
  tiers_.reset();
  if (has_final_state_) AwaitDisk();
  link_.RunClosed();
  // A launcher signals the other ranks as soon as one exits, which must not cut their clean-up
  // short.
  if (!stop_.ok() && group_.several()) {
    stop_signals_.reset();
    [[maybe_unused]] static const StopSignals* const to_the_end = new (std::nothrow) StopSignals;
  }
}

// What comes next may read the result, as a fine-tuning does that of its pretraining.
void Run::AwaitDisk() {
  pb::FromWorker request;
  request.mutable_await_disk();
  ++link_.progress().hang_timeout_suspensions;
  link_.Request(request, nullptr).IgnoreError();
  link_.progress().last_boundary_ns = MonotonicNanos();
  --link_.progress().hang_timeout_suspensions;
}

absl::StatusOr<bool> Run::WillResume(const std::string& dir) const {
  std::error_code ignored;
  if (dir == spec_.dir || std::filesystem::equivalent(dir, options().dir(), ignored)) {
    return opened_.has_state();
  }
  return HasState(RealFileSystem(), dir, "");
}

absl::StatusOr<Restorer*> Run::Saved() {
  if (tiers_) return MisuseError("saved entries can be read only before the loop");
  trainer_.checks().AskedWhatIsSaved();
  RETURN_IF_ERROR(MakeRestorer());
  return &*restorer_;
}

absl::StatusOr<const pb::State*> Run::PeekSaved() {
  if (auditor_ && auditor_->target() != nullptr) return &auditor_->target()->state();
  ASSIGN_OR_RETURN(Restorer * restorer, Saved());
  return restorer->Peek();
}

absl::Status Run::ReadSaved(std::string_view name, absl::Span<char> into) {
  if (auditor_ && auditor_->target() != nullptr) return auditor_->Read(name, into);
  ASSIGN_OR_RETURN(Restorer * restorer, Saved());
  return restorer->ReadEntry(name, into);
}

absl::Status Run::MakeRestorer() {
  if (restorer_) return absl::OkStatus();
  RETURN_IF_ERROR(trainer_.device()->Synchronize());
  RETURN_IF_ERROR(plan_.Fetch(spec_.program.ToOrigin(), trainer_.gpu()));
  restorer_.emplace(options(), *plan_, plan_.slots(), store_, group_, link_.supervised());
  rescued_.Find(plan_.slots());
  if (const Gpu* gpu = trainer_.gpu()) {
    const Slot* rescued = rescued_.get();
    gpu_bytes_at_start_ = UsedGpuBytes(*gpu, rescued != nullptr ? rescued->buffer()->bytes : 0);
  }
  return absl::OkStatus();
}

absl::Status Run::MoveSaved(std::string_view name) {
  if (tiers_ || rescued_.get() == nullptr) return absl::OkStatus();
  RETURN_IF_ERROR(restorer_->Peek().status());
  if (!restorer_->is_rescued()) return rescued_.Free();
  const Region* to = tracked().Find(name);
  if (to == nullptr || !to->on_gpu || to->bytes < kLargeEntryBytes) return absl::OkStatus();
  RETURN_IF_ERROR(rescued_.Claim());
  RETURN_IF_ERROR(trainer_.device()->Synchronize());
  restorer_->MoveEntry(name, *to, trainer_.gpu());
  return absl::OkStatus();
}

absl::Status Run::SettleSeed(uint32_t launched, std::optional<uint32_t> saved) {
  if (!link_.supervised()) return absl::OkStatus();
  pb::FromWorker note;
  note.set_seed(group_.FromLeader(saved.value_or(opened_.seed())));
  if (opened_.seed_is_fixed()) {
    if (note.seed() == launched || options().allow_changes()) return absl::OkStatus();
    return MismatchError(absl::StrCat("the run in ", options().dir(), " began with the seed ",
                                      note.seed(), ", but this program's first run has ", launched,
                                      ", so its data may be split in another way now. Go on with ",
                                      OptionAdvice("allow-changes"),
                                      ", or move that directory away to train it anew."));
  }
  link_.Note(note);
  if (group_.First(note.seed() != launched) < group_.size()) {
    Leave(pb::FromWorker::Leaving::NEEDS_OTHER_SEED);
  }
  return absl::OkStatus();
}

template <typename Implementation>
std::unique_ptr<Tiers> Run::MakeTiers(Start start) {
  return std::make_unique<Implementation>(link_, options(), *plan_, plan_.history(), group_, store_,
                                          tracked(), trainer_.frozen(), trainer_.device(),
                                          std::move(start));
}

absl::Status Run::Restore(const std::function<absl::StatusOr<bool>()>& judge) {
  if (trainer_.device()->Capturing()) return MisuseError("the loop cannot begin during a capture");
  if (spec_.uses_cuda) RETURN_IF_ERROR(trainer_.FindGpu());
  // In this order, a standby reads its frozen entries before it waits for its takeover.
  RETURN_IF_ERROR(trainer_.BeforeLoad());
  RETURN_IF_ERROR(MakeRestorer());
  trainer_.checks().LoopBegins();
  RETURN_IF_ERROR(group_.AllOk(
      restorer_->Restore(tracked(), trainer_.frozen(), spec_.fingerprint, trainer_.gpu())));
  RETURN_IF_ERROR(group_.AllOk(CheckGpuIsKept()));
  const std::optional<RestoreCandidate>& source = restorer_->source();
  if (!source) RETURN_IF_ERROR(CheckMayStartAnew());

  const pb::State& saved = restorer_->state();
  *heading_.mutable_id() = last_boundary_ = saved.id();
  if (source) *heading_.mutable_position() = saved.position();
  if (source) saved_ranks_ = std::max(saved.ranks(), 1);
  heading_.set_finished(saved.finished());
  heading_.set_goal(saved.goal());
  heading_.set_fingerprint(spec_.fingerprint);
  hold_ = CommitHold(*restorer_, *plan_, spec_.program, options(), group_);
  ASSIGN_OR_RETURN(const bool done, judge());

  metrics_.emplace(options(), saved, group_.leads(), heading_);
  skipped_steps_ = SkippedSteps(plan_.history());
  for (const pb::Injection& one : plan_->injections()) injections_.emplace(one.step(), one);
  Start start;
  start.id = saved.id();
  start.damaged = restorer_->search().damaged_slots();
  start.rolled_back = hold_.rolled_back();
  start.from_disk = source && !source->is_snapshot();
  const Slot* slot = source ? source->slot : nullptr;
  start.last_checkpoint_ns = slot != nullptr ? slot->label().last_checkpoint_ns : MonotonicNanos();
  start.rescued = restorer_->is_rescued();
  if (source && !start.rescued) start.slot = source->slot;
  start.memory = {gpu_bytes_at_start_, trainer_.trim_cache()};
  if (start.rescued) trainer_.Announce();  // As before the boundary that it was recorded at.
  rescued_.TakeOutOf(plan_.slots());
  start.adopted = std::move(plan_.slots());
  tiers_ = group_.several() ? MakeTiers<MultiRankTiers>(std::move(start))
                            : MakeTiers<SingleRankTiers>(std::move(start));
  auditor_.emplace(link_, options(), *plan_, group_, trainer_, *metrics_, heading_);
  training_thread_ = std::this_thread::get_id();
  RETURN_IF_ERROR(group_.AllOk(
      logs_.Restore(source ? &saved : nullptr, heading_.run_id(), auditor_->is_second_run())));
  if (done) RETURN_IF_ERROR(CommitLogs(!hold_.holds()));
  RETURN_IF_ERROR(trainer_.AfterLoad(source ? std::optional(saved.id().step()) : std::nullopt));
  ReportRestored(done);
  return absl::OkStatus();
}

// Many trainers take the CPU when they find no GPU, as after a fault that took it off the bus.
absl::Status Run::CheckGpuIsKept() const {
  const bool was_requeued = std::getenv("SLURM_RESTART_COUNT") != nullptr &&
                            restorer_->state().environment().contains("cuda_driver");
  if (trainer_.gpu() != nullptr || (!opened_.needs_gpu() && !was_requeued)) return absl::OkStatus();
  return EnvironmentError(
      "this run trained on a GPU, but the program has come back on the CPU. See `relight doctor`. "
      "To go on without a GPU, start the command again yourself.");
}

// The trainer's memory may no longer be what the run's beginning needs.
absl::Status Run::CheckMayStartAnew() {
  if (spec_.was_said_to_resume && !link_.supervised()) {
    return MisuseError(absl::StrCat("WillResume said that the run in ", options().dir(),
                                    " resumes, but it starts at its beginning. To start over, use ",
                                    OptionAdvice("fresh"), ", which WillResume sees."));
  }
  if (was_standby_ || spec_.was_said_to_resume || restorer_->touched_trainer()) {
    if (plan_->predecessor_alive()) link_.PredecessorGone(true);
    for (Slot* slot : restorer_->search().damaged_slots()) slot->Unmark();
    for (const std::string& line : restorer_->search().passed_over()) Say("passed over ", line);
    Leave(pb::FromWorker::Leaving::NEEDS_COLD_START);
  }
  return absl::OkStatus();
}

void Run::ReportRestored(bool done) {
  SharedProgress& progress = link_.progress();
  progress.trained_ns = progress.cost_ns = 0;
  progress.credit_ns = plan_->credit_ns();
  progress.write_ns = plan_->write_ns();
  progress.first_step = progress.host_step = progress.steps_done = last_boundary_.step();
  Beat(progress, done ? SharedProgress::kAfterLoop : SharedProgress::kBetweenLoops);
  if (!done) stop_signals_.emplace();
  has_final_state_ = done;

  const StateSearch& search = restorer_->search();
  pb::FromWorker note;
  pb::FromWorker::Restored& restored = *note.mutable_restored();
  if (search.chosen()) restored.set_tier(search.chosen()->tier);
  *restored.mutable_id() = last_boundary_;
  restored.set_finished(done);
  restored.set_rescued(restorer_->is_rescued());
  restored.set_passed_left_early(search.left_early().has_value());
  restored.set_job_id(heading_.job_id());
  restored.set_uses_gpu(trainer_.gpu() != nullptr);
  restored.set_state_bytes(StoredBytes(tracked().changing().state));
  constexpr size_t kMostLines = 20;  // They must fit in one message.
  for (size_t i = 0; i < std::min(kMostLines, search.passed_over().size()); ++i) {
    restored.add_passed_over(ValidUtf8(search.passed_over()[i]));
  }
  restored.set_monotonic_ns(MonotonicNanos());
  link_.Note(note);
}

absl::Status Run::RestoreAgain() {
  RETURN_IF_ERROR(trainer_.BeforeLoad());
  RETURN_IF_ERROR(
      restorer_->RestoreAgain(tracked(), trainer_.frozen(), spec_.fingerprint, trainer_.gpu()));
  // What the epoch's first lines measured, they measured on the way to this state.
  metrics_->GoBackTo(restorer_->state());
  save_wanted_ = false;
  return trainer_.AfterLoad(last_boundary_.step());
}

void Run::Metric(const std::string& name, double value) {
  if (!metrics_) return;  // A standby's rehearsal, or the like: it measures no state of this run.
  if (auditor_ && auditor_->is_repeat()) return;
  if (auditor_) auditor_->NoteMetric(name, value);
  metrics_->Record(name, value);
  pb::FromWorker note;
  note.mutable_metric()->set_name(name);
  note.mutable_metric()->set_value(value);
  note.mutable_metric()->set_step(heading_.id().step());
  link_.Note(note);
}

absl::StatusOr<bool> Run::NumberState() {
  pb::StateId& id = *heading_.mutable_id();
  id.set_revision(id.step() != last_boundary_.step() ? 0 : last_boundary_.revision() + 1);
  last_boundary_ = id;
  RETURN_IF_ERROR(link_.CheckLock(/*anew=*/false));
  RETURN_IF_ERROR(trainer_.device()->MarkStepsDone(id.step()));

  if (plan_->has_diagnose_until()) {
    RETURN_IF_ERROR(trainer_.CheckFinite(id.step() - 1));
    if (id.step() > plan_->diagnose_until()) Leave(pb::FromWorker::Leaving::NOT_REPRODUCED);
    return false;
  }
  if (auditor_->is_second_run()) {
    // A new process must learn what the first run has kept.
    id.set_lineage(CurrentLineage(plan_.history()));
    if (!auditor_->is_repeat()) metrics_->NoteWhatIsKept();
    return false;
  }
  if (hold_.holds()) {
    if (!hold_.EndsAt(heading_, metrics_->is_best())) return false;
    RETURN_IF_ERROR(trainer_.device()->Synchronize());
    RETURN_IF_ERROR(plan_.Begin(hold_.fork()));
    tiers_->ForgetAbandoned();
    hold_ = CommitHold();
  }
  if (const auto step = auditor_->TakeFork()) RETURN_IF_ERROR(Abandon(*step));
  id.set_lineage(CurrentLineage(plan_.history()));
  metrics_->NoteWhatIsKept();
  return true;
}

absl::Status Run::Abandon(int64_t step) {
  pb::Fork fork;
  fork.set_step(step);
  fork.set_reason("an audit's runs gave different bits");
  RETURN_IF_ERROR(tiers_->AwaitAll());
  RETURN_IF_ERROR(plan_.Begin(fork));
  tiers_->ForgetAbandoned();
  save_wanted_ = true;  // All that was on disk may be beyond that step.
  return absl::OkStatus();
}

absl::Status Run::CommitLogs(bool may_commit, bool may_lag) {
  if (logs_.empty()) return absl::OkStatus();
  logs_.StepEnded(auditor_->is_second_run());
  if (!may_commit) return absl::OkStatus();
  const bool may_write =
      !plan_->predecessor_alive() || link_.PredecessorGone(/*wait=*/!may_lag || !logs_.CanWait());
  return logs_.Commit(heading_, may_write);
}

absl::Status Run::Boundary(bool step_follows) {
  SharedProgress& progress = link_.progress();
  const int64_t step = heading_.id().step();
  progress.host_step = step;
  Beat(progress, step_follows ? SharedProgress::kInStep : SharedProgress::kBetweenLoops);
  if (!stop_signals_) stop_signals_.emplace();
  heading_.set_finished(false);
  has_final_state_ = checked_on_exit_ = false;
  restorer_.reset();  // It holds its checkpoint open.
  RETURN_IF_ERROR(rescued_.Free());
  if (trainer_.device()->Capturing()) return absl::OkStatus();
  RETURN_IF_ERROR(trainer_.checks().AtBoundary(heading_));
  metrics_->WarnIfLate(progress.last_boundary_ns);

  auditor_->Settle(/*ended=*/false);

  BoundaryRequest request;
  request.after_update = trainer_.TakeAnnouncement();
  request.step_follows = step_follows && skipped_steps_.count(step) == 0;
  ASSIGN_OR_RETURN(request.may_commit, NumberState());
  // An audit that restarts finds the first run's lines in the files.
  RETURN_IF_ERROR(CommitLogs(request.may_commit, /*may_lag=*/!auditor_->is_on()));
  request.save = request.may_commit && std::exchange(save_wanted_, false);
  request.is_best = metrics_->is_best();
  ASSIGN_OR_RETURN(const std::optional<int> stop_signal, tiers_->AtBoundary(heading_, request));
  // Those of the first run's last step await its boundary.
  if (!auditor_->is_repeat()) metrics_->Clear();
  if (!stop_signal) return absl::OkStatus();
  RETURN_IF_ERROR(CommitLogs(request.may_commit));
  metrics_->WarnIfMissing();
  auditor_->WarnIfCutShort();
  return Stop(*stop_signal);
}

absl::Status Run::StopIfTrainerSawSignal() {
  const int signal = link_.progress().stop_signal;
  return signal != 0 && !StopSignals::AreStillOurs() ? Stop(signal) : absl::OkStatus();
}

absl::Status Run::Stop(int signal) {
  if (!link_.supervised()) stop_signals_.reset();  // A notebook lives on.
  return stop_ = AnnounceStop(signal);
}

absl::StatusOr<bool> Run::BeginStep() {
  const int64_t step = heading_.id().step();
  link_.progress().phase = SharedProgress::kInStep;
  if (skipped_steps_.count(step) != 0) {
    RETURN_IF_ERROR(trainer_.Skip(step));
    return false;
  }
  if (injections_.empty() || trainer_.device()->Capturing()) return true;
  while (const auto due = injections_.extract(step)) {
    // A host that runs ahead would otherwise use it up on a context that is already dead.
    RETURN_IF_ERROR(trainer_.device()->Synchronize());
    pb::FromWorker request;
    *request.mutable_injecting() = due.mapped();
    RETURN_IF_ERROR(link_.Request(request, nullptr).status());
    RETURN_IF_ERROR(trainer_.Inject(due.mapped().kind()));
  }
  return true;
}

bool Run::IsInLoop() const {
  const uint32_t phase = link_.progress().phase;
  return tiers_ && stop_.ok() &&
         (phase == SharedProgress::kInStep || phase == SharedProgress::kBetweenLoops);
}

absl::Status Run::RejectStep(const std::string& reason) {
  if (!IsInLoop()) return MisuseError("only a step within the loop can be rejected");
  const int64_t step = heading_.id().step();
  // A NaN in the state may come from an earlier step, which a diagnostic rerun would find.
  if (!trainer_.device()->Capturing()) RETURN_IF_ERROR(trainer_.CheckFinite(step));
  pb::Fault fault = MakeFault(pb::BAD_STEP, reason.empty() ? "the trainer rejected it" : reason);
  fault.set_step(step);
  ReportFault(std::move(fault));
}

void Run::CheckOnExit(bool may_call_trainer) {
  // With no supervisor, nothing would come of it but to hide the trainer's own error.
  if (!link_.supervised() || !IsInLoop() || std::this_thread::get_id() != training_thread_) return;
  // A second look, as the run is closed, could only meet memory that has been freed since.
  if (std::exchange(checked_on_exit_, true)) return;
  ReportIfNonFinite(tracked(), trainer_.gpu(), heading_.id().step(), may_call_trainer);
}

absl::Status Run::End() {
  if (trainer_.device()->Capturing()) return MisuseError("a run cannot finish during a capture");
  SharedProgress& progress = link_.progress();
  progress.host_step = heading_.id().step();
  Beat(progress, SharedProgress::kBetweenLoops);
  auditor_->Settle(/*ended=*/true);
  ASSIGN_OR_RETURN(const bool may_commit, NumberState());
  // The code after the loop would publish a state that a diagnostic rerun has not committed.
  if (plan_->has_diagnose_until()) Leave(pb::FromWorker::Leaving::NOT_REPRODUCED);
  RETURN_IF_ERROR(TakeRefusal());
  RETURN_IF_ERROR(CommitLogs(may_commit));
  metrics_->WarnIfMissing();
  ASSIGN_OR_RETURN(const int stop_signal, tiers_->AtEnd(heading_, may_commit));
  metrics_->Clear();
  // The grace period could end in the middle of the code after the loop. The next command runs it.
  if (stop_signal != 0) return Stop(stop_signal);

  pb::FromWorker note;
  note.mutable_finished()->set_left_early(heading_.left_early());
  if (may_commit) *note.mutable_finished()->mutable_id() = heading_.id();
  link_.Note(note);
  has_final_state_ = true;
  tiers_->FreeGpuMemory();
  auditor_->FreeCopy();
  trainer_.device()->LoopEnded();
  stop_signals_.reset();
  Beat(progress, SharedProgress::kAfterLoop);
  return absl::OkStatus();
}

}  // namespace relight
