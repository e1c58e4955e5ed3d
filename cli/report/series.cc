#include "cli/report/series.h"

namespace relight::report {

void Series::Add(const pb::Event& event, const Timeline& timeline) {
  constexpr size_t kMostMetrics = 24;
  if (event.has_saved()) saves.push_back({timeline.now(), event.saved().id().step()});
  if (!event.has_metric() || timeline.attempts().back().diagnostic) return;
  const pb::Event::Metric& metric = event.metric();
  if (metrics.size() == kMostMetrics && metrics.count(metric.name()) == 0) {
    has_more_metrics = true;
    return;
  }
  metrics[metric.name()].push_back({timeline.attempts().size() - 1, metric.step(), metric.value()});
}

}  // namespace relight::report
