// What the page draws from single events: metrics and checkpoints.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "cli/status/timeline.h"

namespace relight::report {

struct Series {
  struct Point {
    size_t attempt;
    int64_t step;
    double value;
  };
  struct Save {
    double time;
    int64_t step;
  };

  void Add(const pb::Event& event, const Timeline& timeline);

  std::map<std::string, std::vector<Point>> metrics;
  bool has_more_metrics = false;
  std::vector<Save> saves;
};

}  // namespace relight::report
