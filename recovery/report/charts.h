// The page's pictures, as SVG. Their size does not grow with the run's length.
#pragma once

#include <string>
#include <vector>

#include "recovery/report/series.h"
#include "recovery/status/run_status.h"

namespace relight::report {

// Attempts, faults and checkpoints. Activity N has the CSS class aN.
std::string TimelineChart(const RunStatus& status, const std::vector<Series::Save>& saves);

// Over the steps, with what a rollback undid set apart.
std::string MetricChart(const std::vector<Series::Point>& points, const RunStatus& status);

}  // namespace relight::report
