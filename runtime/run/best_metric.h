// Tells the user when --keep-best follows a metric that the trainer does not report.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "proto/state.pb.h"

namespace relight {

// `state` knows whether an earlier attempt reported it.
class BestMetric {
 public:
  // `name` is empty if no metric is followed.
  explicit BestMetric(std::string name) : name_(std::move(name)), seen_(name_.empty()) {}

  void Reported(const std::string& name, const pb::State& state);
  void AtBoundary(const pb::State& state, int64_t now_ns);
  // As the run finishes or stops.
  void Ending(const pb::State& state);

 private:
  bool Missing(const pb::State& state) const {
    return !seen_ && !state.best_metrics().contains(name_);
  }
  void Warn();

  std::string name_;
  bool seen_;
  bool warned_ = false;
  std::optional<int64_t> first_boundary_ns_;
  std::set<std::string> others_;
};

}  // namespace relight
