// A run's tracked logs. Each state notes where they end, beside its entries: a log is no part of a
// digest or an audit, and a run may gain or lose one.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "proto/options.pb.h"
#include "proto/state.pb.h"
#include "runtime/logs/log.h"

namespace relight {

// For the training thread.
class Logs {
 public:
  Logs(const pb::Options& options, int rank, bool is_supervised)
      : options_(options), rank_(rank), is_supervised_(is_supervised) {}
  Logs(const Logs&) = delete;
  Logs& operator=(const Logs&) = delete;
  ~Logs();

  bool empty() const { return logs_.empty(); }
  // The same path gives the same log. Only such a one can be had after Restore.
  absl::StatusOr<std::shared_ptr<Log>> Track(const std::string& path);

  // `saved` is null for a run's beginning. An audit's `second_run` keeps the lines of the first.
  absl::Status Restore(const pb::State* saved, const std::string& run_id, bool second_run);
  // Before a state is committed: writes the logs, and notes their ends in it. Unless it
  // `may_write`, the state gets the new lines instead.
  absl::Status Commit(pb::State& heading, bool may_write);
  // Whether a state has room for those.
  bool CanWait() const;

  // Where an audit copies the state.
  void Remember();
  // Where the trainer's state is again that of the last Restore or Remember.
  void WentBack(bool second_run);
  // Where a run of a step has ended.
  void StepEnded(bool second_run);

 private:
  struct Named {
    std::string name;
    std::shared_ptr<Log> log;
    std::optional<LogMark> noted;
    std::string copy_path;
  };

  absl::Status Resume(const Named& one, const pb::State& saved, const std::string& run_id) const;
  absl::StatusOr<bool> RestoreFromMirror(const Named& one, const std::string& run_id,
                                         const LogMark& saved) const;

  const pb::Options& options_;
  const int rank_;
  const bool is_supervised_;
  std::vector<Named> logs_;
  bool is_restored_ = false;
};

// Before `state` becomes a checkpoint: has its lines survive power loss. A failure costs only them.
void SyncLogs(const std::string& dir, const pb::State& state);

}  // namespace relight
