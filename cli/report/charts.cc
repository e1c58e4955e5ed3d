#include "cli/report/charts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/report/html.h"
#include "cli/status/words.h"

namespace relight::report {
namespace {

// Maps the values that it was shown onto whole pixels.
struct Axis {
  void Cover(double value) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  int At(double value) const {
    const double share = most > least ? (value / 2 - least / 2) / (most / 2 - least / 2) : 0.5;
    return from + static_cast<int>((share > 0 ? std::min(share, 1.0) : 0) * (to - from));
  }

  int from;
  int to;
  double least = std::numeric_limits<double>::max();
  double most = std::numeric_limits<double>::lowest();
};

std::string Label(int x, int y, std::string_view anchor, std::string_view text) {
  return Element(absl::StrFormat(R"(text x="%d" y="%d" text-anchor="%s")", x, y, anchor), text);
}

std::string Shape(std::string_view kind, std::string_view path, std::string_view tip = "") {
  return Element(absl::StrFormat(R"(path class="%s" d="%s")", kind, path),
                 tip.empty() ? "" : Element("title", Escaped(tip)));
}

std::string Picture(int width, int height, std::string_view markup) {
  return Element(absl::StrFormat(R"(svg viewBox="0 0 %d %d" role="img")", width, height), markup);
}

// Each column shows what most of its time went to.
std::string ActivityBand(const Timeline& timeline, const Axis& time) {
  std::vector<std::array<double, Timeline::kActivities>> seconds(time.to - time.from + 1);
  const double column_seconds = timeline.now() / (time.to - time.from);
  timeline.ForEachStretch([&](const Timeline::Stretch& stretch) {
    for (int x = time.At(stretch.begin) - time.from; x <= time.At(stretch.end) - time.from; ++x) {
      seconds[x][stretch.activity] += std::min(stretch.end, (x + 1) * column_seconds) -
                                      std::max(stretch.begin, x * column_seconds);
    }
  });
  const auto main_activity = [&](int x) {
    return std::max_element(seconds[x].begin(), seconds[x].end()) - seconds[x].begin();
  };
  std::string band;
  for (int begin = 0, end = 1; end <= time.to - time.from; ++end) {
    if (end < time.to - time.from && main_activity(end) == main_activity(begin)) continue;
    band += Shape(
        absl::StrCat("a", main_activity(begin)),
        absl::StrFormat("M%d 24H%dv26H%dz", time.from + begin, time.from + end, time.from + begin));
    begin = end;
  }
  return band;
}

std::string AttemptMarks(const Timeline& timeline, const Axis& time) {
  constexpr int kRoomForNumber = 30;
  std::string marks;
  int last = -1;
  for (size_t i = 0; i < timeline.attempts().size(); ++i) {
    const int begin = time.At(timeline.attempts()[i].begin);
    const int end = time.At(timeline.attempts()[i].end);
    if (begin > last + 3) marks += Shape("gap", absl::StrFormat("M%d 24v26", last = begin));
    if (end - begin < kRoomForNumber) continue;
    marks +=
        Element(R"(g class="number")", Label((begin + end) / 2, 41, "middle", absl::StrCat(i + 1)));
  }
  return marks;
}

bool WasUndone(const Series::Point& point, const Timeline& timeline) {
  const Timeline::Attempt& attempt = timeline.attempts()[point.attempt];
  return attempt.steps && point.step >= attempt.steps->kept &&
         (attempt.steps->kept < attempt.steps->last || attempt.fault != pb::NO_FAILURE);
}

// The least and the most of each column, so that a spike survives any number of points.
using Columns = std::map<int, std::pair<int, int>>;

void Plot(Columns& columns, int x, int y) {
  auto& [top, bottom] = columns.try_emplace(x, y, y).first->second;
  top = std::min(top, y);
  bottom = std::max(bottom, y);
}

std::string Trace(const Columns& columns, bool joined) {
  std::string path;
  for (const auto& [x, span] : columns) {
    absl::StrAppend(&path, joined && !path.empty() ? "L" : "M", x, " ", span.first, "V",
                    span.second);
  }
  return path;
}

}  // namespace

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

std::string TimelineChart(const RunStatus& status, const std::vector<Series::Save>& saves) {
  const Timeline& timeline = status.timeline;
  const Axis time{90, 950, 0, timeline.now()};
  std::string svg = ActivityBand(timeline, time) + AttemptMarks(timeline, time) +
                    Label(80, 17, "end", "faults") + Label(80, 41, "end", "attempts") +
                    Label(80, 66, "end", "checkpoints");
  std::set<int> taken;
  for (const FaultRecord& fault : status.faults) {
    const int x = time.At(fault.time);
    if (fault.machine != 0 || !taken.insert(x).second) continue;
    svg += Shape("fault", absl::StrFormat("M%d 21l-6-13h12z", x), FaultWords(fault));
  }
  taken.clear();
  for (const Series::Save& save : saves) {
    const int x = time.At(save.time);
    if (!taken.insert(x).second) continue;
    svg +=
        Shape("save", absl::StrFormat("M%d 56l5 6-5 6-5-6z", x), absl::StrCat("step ", save.step));
  }
  for (int quarter = 0; quarter <= 4; ++quarter) {
    const double seconds = timeline.now() * quarter / 4;
    svg += Label(time.At(seconds), 88, quarter == 4 ? "end" : "middle",
                 quarter == 0 ? "0" : TimeWords(seconds));
  }
  return Picture(960, 94, svg);
}

std::string MetricChart(const std::vector<Series::Point>& points, const RunStatus& status) {
  Axis steps{62, 460};
  Axis values{160, 10};
  int64_t non_finite = 0;
  for (const Series::Point& point : points) {
    steps.Cover(static_cast<double>(point.step));
    if (std::isfinite(point.value)) values.Cover(point.value);
    non_finite += std::isfinite(point.value) ? 0 : 1;
  }
  Columns kept, undone;
  for (const Series::Point& point : points) {
    if (!std::isfinite(point.value)) continue;
    Plot(WasUndone(point, status.timeline) ? undone : kept,
         steps.At(static_cast<double>(point.step)), values.At(point.value));
  }

  std::string svg = Shape("axis", "M62 10V160H460");
  std::set<int> taken;
  for (const FaultRecord& fault : status.faults) {
    if (!fault.restored) continue;
    const auto step = static_cast<double>(fault.restored->id().step());
    if (step < steps.least || step > steps.most || !taken.insert(steps.At(step)).second) continue;
    svg += Shape("rollback", absl::StrFormat("M%d 10V160", steps.At(step)), RecoveryWords(fault));
  }
  svg += Shape("kept", Trace(kept, true)) + Shape("undone", Trace(undone, false));
  if (values.least <= values.most) {
    svg += Label(56, 14, "end", absl::StrFormat("%.4g", values.most)) +
           Label(56, 162, "end", absl::StrFormat("%.4g", values.least));
  }
  svg += Label(62, 177, "start", absl::StrFormat("step %.0f", steps.least)) +
         Label(460, 177, "end", absl::StrFormat("%.0f", steps.most));
  if (non_finite > 0) svg += Label(261, 177, "middle", absl::StrCat(non_finite, " not finite"));
  return Picture(470, 182, svg);
}

}  // namespace relight::report
