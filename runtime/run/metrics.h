#pragma once

#include <cmath>
#include <string>
#include <string_view>

#include "proto/state.pb.h"

namespace relight {

// "NAME" of "NAME:min".
inline std::string MetricOf(const std::string& keep_best) {
  return keep_best.substr(0, keep_best.rfind(':'));
}

// Adds a measurement to the state of the next boundary. Says whether it is the best so far of the
// metric that `keep_best`, "NAME:min" or "NAME:max", follows.
inline bool RecordMetric(std::string_view keep_best, const std::string& name, double value,
                         pb::State& state) {
  (*state.mutable_metrics())[name] = value;
  const size_t colon = keep_best.rfind(':');
  if (colon == std::string_view::npos || keep_best.substr(0, colon) != name || std::isnan(value)) {
    return false;
  }
  const auto best = state.best_metrics().find(name);
  const bool lower_is_better = keep_best.substr(colon + 1) == "min";
  if (best != state.best_metrics().end() &&
      !(lower_is_better ? value < best->second : value > best->second)) {
    return false;
  }
  (*state.mutable_best_metrics())[name] = value;
  return true;
}

}  // namespace relight
