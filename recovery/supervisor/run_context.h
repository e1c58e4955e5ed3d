// The run's options and its directory: the lock, the history and what earlier commands left.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "checkpoint/directory/run_lock.h"
#include "proto/control.pb.h"
#include "recovery/supervisor/earlier_commands.h"
#include "recovery/supervisor/event_sink.h"
#include "recovery/supervisor/invocation.h"

namespace relight {

class RunContext {
 public:
  RunContext(Surroundings& around, const Invocation& invocation, EventSink& events);

  // Adds settings made in code, and opens the directory if the options now name one. On error the
  // options stay as they were.
  absl::Status Configure(const Settings& code);
  // Opens the command's default directory, unless another is open.
  absl::Status OpenDefault();
  // Admits `rank` of what is about to train, and loads the history. From here on the directory and
  // the mirror cannot change.
  absl::Status Settle(const pb::Origin& origin, int rank);

  // The command has really trained. Carries out --fresh, which may wait, and records the run as
  // this command's. Only the first call counts.
  absl::Status Begin();
  // It has exited 0, with `state` as its result.
  void NoteEnded(const pb::StateId& state);
  // For a machine other than the first, which follows that one's lineages.
  absl::Status ReloadHistory();
  // So many supervisors may share the directory, each under a lock of its own.
  void AllowMachines(int count) { most_machines_ = std::max(most_machines_, count); }

  // Begins, and durably starts the next lineage.
  absl::Status Fork(const pb::Fork& fork);

  std::vector<pb::Injection> PendingInjections(int rank, int ranks) const;
  absl::Status RecordInjection(const pb::Injection& injection);

  bool is_open() const { return lock_ != nullptr; }
  // Number 0 names the run, commits its checkpoints and mirrors them.
  int machine() const { return machine_; }
  // Names its holder, unless that is this supervisor.
  const absl::Status& first_machines_lock() const { return first_machines_lock_; }
  // Where this machine's journal and logs are.
  std::string home() const;
  const pb::Options& options() const { return options_; }
  const pb::History& history() const { return history_; }
  bool had_state() const { return had_state_; }
  // Whether --fresh has yet to be carried out. Until then the old run is as it was.
  bool starts_over() const { return starts_over_; }
  bool has_begun() const { return has_begun_; }
  // This command's, once it has begun or ended. Otherwise null.
  const pb::RunRecord* record() const { return record_.run_id().empty() ? nullptr : &record_; }
  // The last command's. Other arguments have another default directory, so also those directories'.
  std::vector<pb::RunRecord> EarlierRecords() const;
  // Adds what the run was last trained with, and how that ended.
  void DescribeEarlier(pb::ToWorker::Plan& plan) const;
  // Lets the journal have the events of a command that never got to start over.
  void AttachJournal();
  const EarlierCommands& earlier() const { return earlier_; }
  // Whether the last command went back to this --resume-step already, and was then interrupted.
  bool RepeatsResumeStep() const;
  // The same for all attempts and, if the directory is open by the first call, for all commands.
  const std::string& WandbRunId();
  // Not OK once another run has taken the directory over.
  const absl::Status& ownership() const { return ownership_; }

 private:
  absl::Status Open(const pb::Options& options);
  absl::StatusOr<std::unique_ptr<RunLock>> Lock(const std::string& dir);
  absl::Status Prepare(pb::Options options, bool load_history, const pb::Origin* origin);
  absl::Status StartOver(const pb::Options& options);
  absl::Status WriteRecord();
  bool ArgumentsChanged(const EarlierCommands& earlier) const;
  void RefreshLock();

  Surroundings& around_;
  const Invocation& invocation_;
  EventSink& events_;
  Settings code_;
  std::string default_dir_;  // Empty until it is needed.
  pb::Options options_;

  int most_machines_;
  int machine_ = 0;
  absl::Status first_machines_lock_;
  std::unique_ptr<RunLock> lock_;
  EventLoop::Watch next_refresh_;
  absl::Status ownership_;

  pb::History history_;
  bool settled_ = false;
  bool had_state_ = false;
  bool has_checkpoints_ = false;  // For --fresh to set aside.
  bool starts_over_ = false;
  bool has_begun_ = false;
  bool arguments_changed_ = false;
  pb::RunRecord record_;  // This command's, as its lowest rank gives it.
  int record_rank_ = 0;
  pb::RunRecord earlier_record_;
  std::string wandb_run_id_;
  bool wandb_run_id_given_out_ = false;
  EarlierCommands earlier_;  // Its injections include this command's.
};

}  // namespace relight
