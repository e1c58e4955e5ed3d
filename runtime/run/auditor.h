// Runs steps again and compares their bits, as --audit asks.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/audit/choice.h"
#include "runtime/audit/state_copy.h"
#include "runtime/link/link.h"
#include "runtime/run/metrics.h"
#include "runtime/run/trainer.h"

namespace relight {

// The second run of a step commits nothing. If it differs from the first, a third takes the first's
// place, and each of its entries must be as in one of the two.
//
// A jump of the loss shows too late to copy the state for it. Its audit begins at the last copy,
// or, if the loop cannot go back that far, at a saved state in a new process.
//
// All ranks make the same calls, from their training threads.
class Auditor {
 public:
  // After the restore.
  Auditor(Link& link, const pb::Options& options, const pb::ToWorker::Plan& plan,
          const Group& group, Trainer& trainer, Metrics& metrics, pb::State& heading);

  bool is_on() const { return percent_ > 0; }
  // Entries whose names begin so are put back, but not compared.
  void Ignore(std::string prefix) { ignored_.push_back(std::move(prefix)); }
  void NoteMetric(const std::string& name, double value);

  // As a step begins. Says whether it is going to be repeated. With `may_span`, the loop can go
  // back over several steps.
  absl::StatusOr<bool> BeginStep(bool may_span);
  // Says whether GoBack is to follow. Only a trainer that `adapts` gets to go back to other entries
  // than it tracks now.
  absl::StatusOr<bool> EndStep(bool adapts);
  // Moves the heading too.
  absl::Status GoBack();

  // Between those two: the state to go back to.
  const StateCopy* target() const { return goes_back_ ? &copy_ : nullptr; }
  bool HasChanged(std::string_view prefix) const { return copy_.HasChanged(prefix, latest_); }
  absl::Status Read(std::string_view name, absl::Span<char> into) const;

  // What the trainer is told. A third run is none, since it takes the first's place.
  bool is_repeat() const { return is_going_back_ || (went_back() && is_second_run()); }
  // Whether that is only to compare its result, which is committed already.
  bool is_second_run() const { return audit_ && audit_->recheck.results_size() == 1; }

  // At a boundary, and where the loop has `ended`: gives up an audit whose step was left out.
  void Settle(bool ended);
  // Given once: the step beyond which the first run's states must not count.
  std::optional<int64_t> TakeFork() { return std::exchange(fork_, std::nullopt); }
  void WarnIfCutShort() const;
  void FreeCopy();

 private:
  struct Audit {
    pb::Recheck recheck;  // Its last step, and the results so far.
    int64_t first_step = 0;
    bool went_back = false;
    bool by_restart = false;
  };

  absl::StatusOr<bool> TakeCopy();
  bool CanGoBackInProcess() const;
  bool CanRestart() const;
  absl::StatusOr<bool> RunAgain(bool adapts);
  void Conclude(const NamedDigests& digests);
  bool IsGuardToBlame(const NamedDigests& digests);
  void ReportCorruption(const NamedDigests& digests, const pb::Recheck::Result& wrong);
  void ReportNoAgreement(const NamedDigests& digests);
  void NoteMiss(std::string_view why);
  void TurnOff(std::string_view why);
  std::string Steps() const;
  void Tell(const std::string& text) const;
  bool went_back() const { return audit_ && audit_->went_back; }
  int64_t step() const { return heading_.id().step(); }

  Link& link_;
  const pb::Options& options_;
  const pb::ToWorker::Plan& plan_;
  const Group& group_;
  Trainer& trainer_;
  Metrics& metrics_;
  pb::State& heading_;
  const int64_t first_step_ = step();
  double percent_;
  std::vector<std::string> ignored_;
  LossJumps jumps_;
  int corruptions_;
  bool restarts_differ_ = false;

  int proofs_left_;  // So many steps are audited in a row.
  bool is_proven_ = false;
  int misses_ = 0;  // Steps in a row that could not be repeated.

  StateCopy copy_;
  std::optional<pb::State> copied_heading_;
  std::optional<int64_t> open_step_;  // Between BeginStep and EndStep.
  bool may_span_ = false;
  std::optional<std::string> jump_;  // In the open step.
  std::optional<Audit> audit_;
  std::optional<int64_t> fork_;
  NamedDigests latest_;
  bool goes_back_ = false;
  bool is_going_back_ = false;  // In the restore hooks.
  bool told_of_guard_ = false;
};

}  // namespace relight
