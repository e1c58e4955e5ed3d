// A training run inside its worker: the order of its restore, and of each step boundary.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "runtime/link/stop_signals.h"
#include "runtime/logs/logs.h"
#include "runtime/run/attempt_plan.h"
#include "runtime/run/auditor.h"
#include "runtime/run/commit_hold.h"
#include "runtime/run/metrics.h"
#include "runtime/run/rescued_slot.h"
#include "runtime/run/trainer.h"
#include "runtime/tiers/tiers.h"

namespace relight {

struct RunSpec {
  std::string dir;
  void* stream = nullptr;
  bool uses_cuda = false;
  std::string fingerprint;
  std::map<std::string, std::string> settings;
  Group group;
  Program program;
  bool was_said_to_resume = false;  // So the trainer may have left its state uninitialized.
};

// Tells the supervisor of a run directory, and gives the merged options.
absl::StatusOr<pb::ToWorker::Opened> OpenDirectory(Link& link, const RunSpec& spec, bool preview);

// Commits nothing before it has restored, while its CommitHold holds, or once it has stopped. Loop
// decides where the boundaries are. Used from one thread at a time, the training thread.
class Run {
 public:
  static absl::StatusOr<std::unique_ptr<Run>> Open(const RunSpec& spec);
  ~Run();

  // Leaves this run's options alone, which opening `dir` again would not.
  absl::StatusOr<bool> WillResume(const std::string& dir) const;

  const pb::Options& options() const { return opened_.options(); }
  const Group& group() const { return group_; }
  // Of the restored state. 0 if there is none.
  int saved_ranks() const { return saved_ranks_; }
  Logs& logs() { return logs_; }
  Trainer& trainer() { return trainer_; }
  TrackedState& tracked() { return trainer_.tracked(); }

  // Before Restore. A standby waits here until it takes over.
  absl::StatusOr<Restorer*> Saved();
  // Like the Restorer's methods, but also for the state that an audit goes back to.
  absl::StatusOr<const pb::State*> PeekSaved();
  absl::Status ReadSaved(std::string_view name, absl::Span<char> into);
  // After Saved, for an entry that is tracked where it will be restored. See relight_saved_move.
  absl::Status MoveSaved(std::string_view name);
  // After Saved. Does not return unless the program began with the run's seed: the one in its saved
  // state, or for a new run the supervisor's. An error if an earlier run needs another.
  absl::Status SettleSeed(uint32_t launched, std::optional<uint32_t> saved);
  void AskForSave() { save_wanted_ = true; }
  void Metric(const std::string& name, double value);

  // Where the run stands, without its entries. Loop moves it on.
  pb::State& heading() { return heading_; }
  // Fills in the heading. `judge` says whether that leaves nothing to do, or refuses it.
  absl::Status Restore(const std::function<absl::StatusOr<bool>()>& judge);
  absl::Status RestoreAgain();
  // Whether an earlier attempt of this command has restored, and so accepted the run.
  bool restarted() const { return plan_->restarted(); }
  absl::Status TakeRefusal() { return hold_.TakeRefusal(); }
  void ShowTotalSteps(int64_t steps) { link_.progress().total_steps = steps; }

  // The trainer's state is that of the heading. After a stop signal these give `stop()`.
  absl::Status Boundary(bool step_follows);
  // For a `break`. A trainer that handles the signal itself may have left a step half done.
  absl::Status StopIfTrainerSawSignal();
  // Not OK once the run has stopped.
  const absl::Status& stop() const { return stop_; }
  // After a Boundary: false if the step is one to skip, whose hooks have then run.
  absl::StatusOr<bool> BeginStep();
  // Null before the restore.
  Auditor* auditor() { return auditor_ ? &*auditor_ : nullptr; }
  // Ends the process with a report, unless no step is under way.
  absl::Status RejectStep(const std::string& reason);
  // For a trainer that leaves its loop in mid-step. See ReportIfNonFinite.
  void CheckOnExit(bool may_call_trainer);
  // The heading says whether it is finished or was left early.
  absl::Status End();

 private:
  Run(Link& link, const RunSpec& spec, pb::ToWorker::Opened opened);

  absl::Status MakeRestorer();
  template <typename Implementation>
  std::unique_ptr<Tiers> MakeTiers(Start start);
  absl::Status CheckGpuIsKept() const;
  absl::Status CheckMayStartAnew();
  void ReportRestored(bool done);
  // What every boundary begins with. Says whether its state may be committed.
  absl::StatusOr<bool> NumberState();
  absl::Status Abandon(int64_t step);
  // With `may_lag`, it does not wait for the worker before this one to let go of the files.
  absl::Status CommitLogs(bool may_commit, bool may_lag = false);
  bool IsInLoop() const;
  absl::Status Stop(int signal);
  void AwaitDisk();

  Link& link_;
  const RunSpec spec_;
  const pb::ToWorker::Opened opened_;
  const bool was_standby_ = link_.standby();
  Group group_ = spec_.group;
  Store store_{RealFileSystem(), options().dir(), options().mirror()};
  pb::State heading_;
  Trainer trainer_{spec_.stream, store_, group_, link_.progress(), heading_};
  AttemptPlan plan_{link_, opened_, group_, heading_};
  RescuedSlot rescued_{link_};
  Logs logs_{options(), group_.rank(), link_.supervised()};
  std::optional<Restorer> restorer_;  // Until the first boundary.
  uint64_t gpu_bytes_at_start_ = 0;

  // From the restore on.
  int saved_ranks_ = 0;
  CommitHold hold_;
  std::optional<Metrics> metrics_;
  std::unique_ptr<Tiers> tiers_;
  std::optional<Auditor> auditor_;
  std::thread::id training_thread_;
  std::set<int64_t> skipped_steps_;
  std::multimap<int64_t, pb::Injection> injections_;  // By step, until they fire.
  pb::StateId last_boundary_;
  bool checked_on_exit_ = false;
  bool save_wanted_ = false;
  bool has_final_state_ = false;  // That the supervisor is writing.
  std::optional<StopSignals> stop_signals_;
  absl::Status stop_;
};

}  // namespace relight
