// The page's pictures, as SVG. Their size does not grow with the run's length.
#pragma once

#include <string>
#include <vector>

#include "cli/report/series.h"
#include "cli/status/run_status.h"

namespace relight::report {

// Attempts, faults and checkpoints. Activity N has the CSS class aN.
std::string TimelineChart(const RunStatus& status, const std::vector<Series::Save>& saves);

// Over the steps, with what a rollback undid set apart.
std::string MetricChart(const std::vector<Series::Point>& points, const RunStatus& status);

}  // namespace relight::report
