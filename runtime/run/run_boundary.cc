// What a Run does between two steps, and at its end.
#include <utility>

#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"
#include "runtime/link/heartbeat.h"
#include "runtime/link/leave.h"
#include "runtime/run/run.h"
#include "runtime/state/transfer.h"

namespace relight {

absl::StatusOr<bool> Run::Arrive() {
  pb::StateId& id = *heading_.mutable_id();
  const bool stepped = id.step() != last_boundary_.step();
  id.set_revision(stepped ? 0 : last_boundary_.revision() + 1);
  last_boundary_ = id;
  RETURN_IF_ERROR(link_.CheckLock(/*anew=*/false));
  RETURN_IF_ERROR(device_->MarkStepsDone(id.step()));

  if (plan_.has_diagnose_until()) {
    RETURN_IF_ERROR(Diagnose());
    return false;
  }
  ASSIGN_OR_RETURN(const bool has_begun, BeginIfTrained());
  if (!has_begun) {
    heading_.clear_metrics();
    is_best_ = false;
    return false;
  }
  id.set_lineage(CurrentLineage(history_));
  RecordWhatIsKept();
  return true;
}

void Run::RecordWhatIsKept() {
  pb::Kept& kept = *heading_.mutable_kept();
  if (const int64_t every = options_.keep_every(); every > 0) {
    (*kept.mutable_multiples())[every] = heading_.id().step();
  }
  if (is_best_) (*kept.mutable_best())[options_.keep_best()] = heading_.id();
}

absl::Status Run::Diagnose() {
  const int64_t step = heading_.id().step();
  RETURN_IF_ERROR(Quiesce());
  RETURN_IF_ERROR(frozen_.Check(device_->gpu()));
  RETURN_IF_ERROR(tracked_.Gather());
  const StateView& view = tracked_.changing();
  ASSIGN_OR_RETURN(const std::vector<Scan> scans, ScanView(device_->gpu(), view));
  for (int i = 0; i < view.size(); ++i) {
    if (scans[i].non_finite == 0) {
      tracked_.Watch(i, true);
    } else if (view.regions[i].watched) {
      ReportNonFinite(view.state.entries(i).name(), step - 1);
    }
  }
  if (step > plan_.diagnose_until()) Leave(pb::FromWorker::Leaving::NOT_REPRODUCED);
  return absl::OkStatus();
}

absl::Status Run::Boundary(bool step_follows) {
  SharedProgress& progress = link_.progress();
  const int64_t step = heading_.id().step();
  progress.host_step = step;
  Beat(progress, step_follows ? SharedProgress::kInStep : SharedProgress::kBetweenLoops);
  if (!stop_signals_) stop_signals_.emplace();
  heading_.set_finished(false);
  restorer_.reset();  // It holds its checkpoint open.
  if (device_->Capturing()) return absl::OkStatus();
  RETURN_IF_ERROR(checks_.AtBoundary(heading_));
  if (group_.leads()) best_metric_.AtBoundary(heading_, progress.last_boundary_ns);

  const bool overlap = step_follows && announces_updates_ && skipped_steps_.count(step) == 0;
  if (step_follows) announces_updates_ = false;
  if (group_.several()) return BoundaryTogether(overlap);

  const int signal = progress.stop_signal;
  const bool stop = signal != 0 || (options_.has_stop_at_step() && step >= options_.stop_at_step());
  ASSIGN_OR_RETURN(const bool may_commit, Arrive());
  const bool is_news = !std::exchange(on_disk_as_it_is_, false) || step != first_step_;
  if (stop) {
    best_metric_.Ending(heading_);
    if (may_commit && is_news) RETURN_IF_ERROR(tiers_->SnapshotFinalState(heading_));
    return Stop(signal);
  }
  if (!may_commit) return absl::OkStatus();

  if (save_wanted_ || is_best_) tiers_->SaveAtNextBoundary();
  save_wanted_ = is_best_ = false;
  RETURN_IF_ERROR(tiers_->AtBoundary(heading_, overlap));
  heading_.clear_metrics();
  return absl::OkStatus();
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
    for (const Hook& hook : std::vector<Hook>(on_skip_)) RETURN_IF_ERROR(hook(step));
    return false;
  }
  if (drills_->any() && !device_->Capturing()) {
    RETURN_IF_ERROR(drills_->Fire(step, link_, *device_, tracked_));
  }
  return true;
}

absl::Status Run::End() {
  if (device_->Capturing()) return MisuseError("a run cannot finish during a capture");
  SharedProgress& progress = link_.progress();
  progress.host_step = heading_.id().step();
  Beat(progress, SharedProgress::kBetweenLoops);
  ASSIGN_OR_RETURN(const bool may_commit, Arrive());
  // The code after the loop would publish a state that a diagnostic rerun has not committed.
  if (plan_.has_diagnose_until()) Leave(pb::FromWorker::Leaving::NOT_REPRODUCED);
  RETURN_IF_ERROR(TakeRefusal());
  if (group_.leads()) best_metric_.Ending(heading_);

  ASSIGN_OR_RETURN(const RankVote all, group_.several() ? Vote(true) : RankVote());
  if (may_commit) {
    RETURN_IF_ERROR(group_.AllOk(heading_.left_early() ? tiers_->SaveLeftEarly(heading_)
                                                       : tiers_->SnapshotFinalState(heading_)));
  }
  heading_.clear_metrics();
  // The grace period could end in the middle of the code after the loop. The next command runs it.
  if (const int signal = group_.several() ? all.stop_signal : progress.stop_signal.load()) {
    return Stop(signal);
  }

  pb::FromWorker note;
  note.mutable_finished()->set_left_early(heading_.left_early());
  if (may_commit) *note.mutable_finished()->mutable_id() = heading_.id();
  link_.Note(note);
  tiers_->FreeGpuMemory();
  device_->LoopEnded();
  stop_signals_.reset();
  Beat(progress, SharedProgress::kAfterLoop);
  return absl::OkStatus();
}

}  // namespace relight
