// The trainer's measurements, and what --keep-best and --keep-every keep.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "proto/options.pb.h"
#include "proto/state.pb.h"

namespace relight {

// Keeps the heading's `metrics`, `best_metrics` and `kept` true of the state at the next boundary.
// For the training thread.
class Metrics {
 public:
  // Goes on from the state `restored`. Only one rank `warns`.
  Metrics(const pb::Options& options, const pb::State& restored, bool warns, pb::State& heading);

  // Forgets all that was recorded since.
  void GoBackTo(const pb::State& restored);
  void Record(const std::string& name, double value);
  // Whether one of those since the last Clear is the best so far, by --keep-best.
  bool is_best() const { return is_best_; }
  void Clear();
  // Once the heading has its id.
  void NoteWhatIsKept();

  // Both tell the user if the trainer does not report the metric that --keep-best follows.
  void WarnIfLate(int64_t now_ns);
  void WarnIfMissing();

 private:
  bool IsMissing() const { return expects_ && !heading_.best_metrics().contains(followed_); }

  const pb::Options& options_;
  const std::string followed_;  // Empty if none is.
  pb::State& heading_;
  bool is_best_ = false;

  bool expects_;
  bool warned_ = false;
  std::optional<int64_t> first_boundary_ns_;
  std::set<std::string> others_;
};

}  // namespace relight
