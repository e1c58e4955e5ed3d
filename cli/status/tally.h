// Folds a journal's events into a RunStatus. No I/O.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/status/run_status.h"
#include "proto/journal/journal.pb.h"

namespace relight {

// The status reflects all events added so far, and must outlive it. Any event may be missing, since
// any line may be damaged. Not thread-safe.
class Tally {
 public:
  explicit Tally(RunStatus& status) : status_(status) {}

  void Add(const pb::Event& event);

  std::optional<int64_t> saved_step() const { return saved_step_; }
  // Why the last save failed; empty if it did not.
  const std::string& save_error() const { return save_error_; }

 private:
  struct Cost {
    double trained_seconds = 0;
    double seconds = 0;
  };

  void BeginCommand();
  void AddStarted(const pb::Event::Started& started);
  void AddEnded(const pb::Event::Ended& ended);
  void AddRestored(const pb::Event::Restored& restored);
  void AddSnapshots(const pb::Event& event);
  void AddCost(const pb::Event& event);
  void EndCostOfAttempt();
  void AddSaved(const pb::Event& event);
  void AddFailed(const pb::Event& event);
  void AddMirrored(const pb::Event& event);

  RunStatus& status_;
  int64_t lost_before_fault_ = 0;
  bool injecting_ = false;
  bool recovering_ = false;  // The last fault has yet to be resumed from.
  std::optional<int64_t> saved_step_;
  std::string save_error_;
  std::optional<pb::Event::Ended> finished_;  // Until the run is restored or saved again.
  Cost earlier_cost_;                         // Of the command's attempts before `costed_attempt_`.
  Cost attempt_cost_;
  int costed_attempt_ = 0;
};

}  // namespace relight
