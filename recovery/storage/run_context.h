// A run's options and its directory, as this command knows them.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/directory/run_directory.h"
#include "proto/control.pb.h"
#include "recovery/launch/invocation.h"
#include "recovery/loop/steps.h"
#include "recovery/storage/earlier_commands.h"
#include "recovery/storage/event_sink.h"
#include "recovery/storage/helper_call.h"

namespace relight {

// For the loop's thread, which it never blocks: a RunDirectory does the work, on `files` or, where
// the mirror is involved, in a helper process. One call with a `Done` at a time. Until that is
// done, the accessors may give a mix of old and new.
class RunContext {
 public:
  RunContext(EventLoop& loop, Console& console, FileThread& files, StopRequest& stop,
             const Invocation& invocation, EventSink& events);

  // The options with these settings added, and with the folders as the user named them.
  absl::StatusOr<pb::Options> Resolve(const Settings& code) const;
  // For the next Configure: what the program calls the run, and its place in those folders.
  void SetPlace(std::string called, pb::Place place);
  // Adds settings made in code, and opens the directory if the options now name one. On error the
  // options stay as they were.
  void Configure(const Settings& code, const Done& done);
  // Opens the command's default directory, unless another is open.
  void OpenDefault(const Done& done);
  // Admits `rank` of what is about to train, and loads the history. From here on the directory and
  // the mirror cannot change.
  void Admit(const pb::Origin& origin, int rank, const Done& done);
  // For a machine other than the first, which follows that one's lineages.
  void ReloadHistory(const Done& done);

  // The command has really trained. Carries out --fresh, and records the run as this command's.
  void Begin(const Done& done);
  // The same, for when --fresh has been carried out.
  void NoteBegun();
  // Begins, and durably starts the next lineage.
  void Fork(const pb::Fork& fork, const Done& done);
  // It has exited 0, with `state` as its result. This runs the loop.
  void NoteEnded(const pb::StateId& state);
  // An unedited script trains on without protection, so no command may continue this run.
  void Abandon();
  // After NoteEnded. Deletes what only a later command would have needed.
  void CleanUp();
  // The program has gone on to another run.
  void NoteFollowed(const Done& done);
  void AfterWrites(const Done& done) { files_.Call(absl::OkStatus, done); }
  // Lets go of the lock, behind all that has been written.
  void Close();
  // Closes it, but keeps other commands out until Close, Reopen or Relock.
  void CloseAndHold();
  // After Close, for a restart: locks and admits it again, whatever has become of its directory.
  void Reopen(const Done& done);
  // After Close: locks it again, unless it has been removed, taken or trained in. It runs the loop.
  bool Relock();

  // So many supervisors may share the directory, each under a lock of its own.
  void AllowMachines(int count) { most_machines_ = std::max(most_machines_, count); }

  std::vector<pb::Injection> PendingInjections(int rank, int ranks) const;
  // Should the journal fail, this command still remembers.
  void RecordInjection(const pb::Injection& injection, const std::function<void()>& when_durable);

  bool is_open() const { return lock_ != nullptr; }
  bool is_unedited() const { return !unedited_.empty(); }
  bool is_abandoned() const { return abandoned_; }
  // Whether its checkpoints go at exit 0, since no option has asked for them.
  bool is_disposable() const;
  bool is_admitted() const { return admitted_; }
  bool has_default_dir() const { return options_.dir() == default_dir_; }
  // Number 0 names the run, commits its checkpoints and mirrors them.
  int machine() const { return machine_; }
  // Names its holder, unless that is this supervisor.
  const absl::Status& first_machines_lock() const { return first_machines_lock_; }
  // Where this machine's journal and logs are.
  std::string home() const { return HomeOf(options_.dir(), machine_); }
  std::string logs() const { return home() + "/logs"; }
  const pb::Options& options() const { return options_; }
  const pb::History& history() const { return history_; }
  bool had_state() const { return had_state_; }
  // Whether --fresh has yet to be carried out. Until then the old run is as it was.
  bool starts_over() const { return starts_over_; }
  bool has_started_over() const { return has_started_over_; }
  // This command's, once it has begun or ended. Otherwise null.
  const pb::RunRecord* record() const { return record_.run_id().empty() ? nullptr : &record_; }
  const pb::RunRecord& earlier_record() const { return earlier_record_; }
  // Adds what the run was last trained with, and how that ended.
  void DescribeEarlier(pb::ToWorker::Plan& plan) const;
  // Lets the journal have the events of a command that never got to start over.
  void AttachJournal();
  const EarlierCommands& earlier() const { return earlier_; }
  // Whether an out-of-memory kill may have taken the last command, supervisor and all.
  bool MustSpareMemory() const;
  // Whether the last command went back to this --resume-step already, and was then interrupted.
  bool RepeatsResumeStep() const;
  // The same for all commands that have the directory open by the time that they ask.
  std::string WandbRunId() const;
  // Not OK once another run has taken the directory over.
  absl::Status ownership() const { return is_open() ? lock_->ownership() : absl::OkStatus(); }

 private:
  struct Found;

  absl::Status CheckChange(const Settings& code, const pb::Options& options) const;
  void Open(const pb::Options& options, const Done& done);
  // On a new machine, learns from the mirror what the journal would have said.
  void RecallFromMirror(const pb::Options& options, Found& found, const Done& done);
  void Enter(const pb::Options& options, const Found& found, const Done& done);
  pb::RunRecord Describe(const pb::Options& options, const pb::Origin& origin) const;
  void Prepare(pb::Options options, bool load_history, const std::optional<pb::Origin>& origin,
               const Done& done);
  void StartOver(const pb::Options& options, const Done& done);
  std::shared_ptr<RunDirectory> Directory() const;
  bool DiffersFrom(const pb::Origin& arguments) const;
  bool ArgumentsChanged(const EarlierCommands& earlier) const;
  void WakeForLostLock();

  EventLoop& loop_;
  Console& console_;
  FileThread& files_;
  StopRequest& stop_;
  const Invocation& invocation_;
  EventSink& events_;
  HelperCall helper_;
  Settings code_;
  std::string default_dir_;  // Empty until it is needed.
  std::string called_;
  pb::Place place_;
  pb::Options options_;
  std::string unedited_;  // The script's digest.
  bool abandoned_ = false;

  int most_machines_;
  int machine_ = 0;
  absl::Status first_machines_lock_;
  std::shared_ptr<RunLock> lock_;
  std::shared_ptr<RunLock> held_;
  EventLoop::Watch next_wake_;

  pb::History history_;
  bool admitted_ = false;
  bool had_state_ = false;
  bool has_checkpoints_ = false;  // For --fresh to set aside.
  bool starts_over_ = false;
  bool has_started_over_ = false;
  bool arguments_changed_ = false;
  pb::RunRecord record_;  // This command's, as its lowest rank gives it.
  int record_rank_ = 0;
  pb::RunRecord earlier_record_;
  EarlierCommands earlier_;  // Its injections include this command's.
};

}  // namespace relight
