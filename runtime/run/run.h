// A training run inside its worker: what is tracked, the restore, and what a step boundary does.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/link/stop_signals.h"
#include "runtime/restore/restorer.h"
#include "runtime/run/best_metric.h"
#include "runtime/run/drills.h"
#include "runtime/run/program.h"
#include "runtime/run/state_checks.h"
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
absl::StatusOr<pb::ToWorker::Opened> OpenDirectory(Link& link, const RunSpec& spec);

// Used from one thread at a time. Loop decides where the boundaries are.
class Run {
 public:
  using Hook = std::function<absl::Status(int64_t step)>;

  static absl::StatusOr<std::unique_ptr<Run>> Open(const RunSpec& spec);
  ~Run();

  // Leaves this run's options alone, which opening `dir` again would not.
  absl::StatusOr<bool> WillResume(const std::string& dir) const;

  const pb::Options& options() const { return options_; }
  bool several_ranks() const { return group_.several(); }

  void AddStream(void* stream);
  absl::Status Track(const relight_tensor& tensor);
  absl::Status TrackBlob(std::string_view name, const BlobCallbacks& callbacks);
  TrackedState& tracked() { return tracked_; }
  void OnRestore(Hook hook) { on_restore_.push_back(std::move(hook)); }
  void OnSkip(Hook hook) { on_skip_.push_back(std::move(hook)); }

  // Before Restore. A standby waits here until it takes over.
  absl::StatusOr<Restorer*> Saved();
  // After Saved. Does not return unless the program began with the run's seed: the one in its saved
  // state, or for a new run the supervisor's.
  void SettleSeed(uint32_t launched, std::optional<uint32_t> saved);
  absl::StatusOr<uint64_t> Digest();
  absl::Status BeforeUpdate();
  void AskForSave() { save_wanted_ = true; }
  void Metric(const std::string& name, double value);

  // Where the run stands, without its entries. Loop moves it on.
  pb::State& heading() { return heading_; }
  // Fills in the heading. `judge` says whether that leaves nothing to do, or refuses it.
  absl::Status Restore(const std::function<absl::StatusOr<bool>()>& judge);
  absl::Status RestoreAgain();
  // Whether an earlier attempt of this command has restored, and so accepted the run.
  bool restarted() const { return plan_.restarted(); }
  // Not OK if the run ended with exit 0 under another program or other arguments, until it has got
  // beyond that end. It is given once.
  absl::Status TakeRefusal() { return std::exchange(refusal_, absl::OkStatus()); }
  void ShowTotalSteps(int64_t steps) { link_.progress().total_steps = steps; }

  // The trainer's state is that of the heading. After a stop signal these give `stop()`.
  absl::Status Boundary(bool step_follows);
  // For a `break`. A trainer that handles the signal itself may have left a step half done.
  absl::Status StopIfTrainerSawSignal();
  // Not OK once the run has stopped. Nothing is committed from then on.
  const absl::Status& stop() const { return stop_; }
  // After a Boundary: false if the step is one to skip, whose hooks have then run.
  absl::StatusOr<bool> BeginStep();
  // The heading says whether it is finished or was left early.
  absl::Status End();

 private:
  Run(Link& link, const RunSpec& spec, pb::Options options);

  absl::Status UseGpu(const PointerInfo* first_tensor);
  // After it, tracked memory is up to date and nothing is queued on it.
  absl::Status Quiesce();
  absl::Status WatchFiniteEntries();
  absl::Status LearnFrozen();
  absl::Status MakeRestorer();
  absl::Status AfterLoad();
  void SayRestored(bool done);
  // Decides what must wait until the command has really trained.
  void PlanBeginning();
  // Says whether the wait is over, and then carries that out.
  absl::StatusOr<bool> BeginIfTrained();
  void RecordWhatIsKept();
  // What every boundary begins with. Says whether its state may be committed.
  absl::StatusOr<bool> Arrive();
  absl::Status Diagnose();
  absl::Status Stop(int signal);
  absl::Status CheckGpuIsKept() const;
  absl::Status RequestPlan();

  // With several ranks.
  absl::Status RequestPlanTogether();
  // Brings every rank the history that the leader has.
  absl::Status ShareHistory();
  absl::Status BoundaryTogether(bool overlap);
  absl::StatusOr<RankVote> Vote(bool finishing);

  Link& link_;
  const RunSpec spec_;
  const pb::Options options_;
  Group group_;
  int machine_ = 0;
  Store store_;
  TrackedState tracked_;
  FrozenSet frozen_;
  StateChecks checks_;
  BestMetric best_metric_;
  std::unique_ptr<Device> device_;
  std::vector<void*> other_streams_;
  std::vector<Hook> on_restore_;
  std::vector<Hook> on_skip_;

  const bool was_standby_;
  bool found_state_ = false;
  bool needs_gpu_ = false;
  uint32_t seed_if_new_ = 0;
  pb::ToWorker::Plan plan_;
  pb::History history_;
  Slots adopted_;
  std::optional<Restorer> restorer_;
  std::optional<Tiers> tiers_;
  std::optional<Consensus> consensus_;
  std::optional<Drills> drills_;
  std::optional<StopSignals> stop_signals_;

  pb::State heading_;
  pb::StateId last_boundary_;
  int64_t first_step_ = 0;
  // Until the run is beyond this step it commits nothing, so that a command which fails at once, or
  // trains no step, changes nothing.
  std::optional<int64_t> held_through_;
  std::optional<pb::Fork> fork_;  // To be made then.
  bool by_choice_ = false;        // The user asked for what is held back.
  absl::Status refusal_;
  absl::Status stop_;
  bool on_disk_as_it_is_ = false;  // Until the first boundary after a restore from there.
  std::set<int64_t> skipped_steps_;
  bool save_wanted_ = false;
  bool is_best_ = false;  // By the metric of --keep-best.
  bool announces_updates_ = false;
};

}  // namespace relight
