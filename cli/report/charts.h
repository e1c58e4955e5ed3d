// The page's pictures, as SVG. Their size does not grow with the run's length.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "cli/status/run_status.h"

namespace relight::report {

// What the page draws from single events: metrics and checkpoints.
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

// Attempts, faults and checkpoints. Activity N has the CSS class aN.
std::string TimelineChart(const RunStatus& status, const std::vector<Series::Save>& saves);

// Over the steps, with what a rollback undid set apart.
std::string MetricChart(const std::vector<Series::Point>& points, const RunStatus& status);

}  // namespace relight::report
