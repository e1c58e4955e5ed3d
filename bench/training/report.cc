#include "bench/training/report.h"

#include <algorithm>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"

namespace relight::bench {
namespace {

using Json = nlohmann::ordered_json;

std::string Verdict(const Figure& figure) {
  if (figure.target.side == Target::kNone) return "";
  const double excess = Median(figure.result.samples) - figure.target.bound;
  return (figure.target.side == Target::kAtMost ? excess <= 0 : excess >= 0) ? "met" : "MISSED";
}

std::string Text(const Target& target) {
  if (target.side == Target::kNone) return "";
  return absl::StrCat(target.side == Target::kAtMost ? "<= " : ">= ", target.bound);
}

std::string Text(const Quantity& quantity) {
  if (quantity.samples.empty()) return "";
  const auto [least, most] = std::minmax_element(quantity.samples.begin(), quantity.samples.end());
  std::string text = absl::StrFormat("%.4g %s", Median(quantity.samples), quantity.unit);
  if (quantity.samples.size() > 1) absl::StrAppendFormat(&text, " [%.4g, %.4g]", *least, *most);
  return text;
}

Json ToJson(const Quantity& quantity) {
  if (quantity.samples.empty()) return nullptr;
  const auto [least, most] = std::minmax_element(quantity.samples.begin(), quantity.samples.end());
  return {{"median", Median(quantity.samples)},
          {"min", *least},
          {"max", *most},
          {"count", quantity.samples.size()},
          {"unit", quantity.unit}};
}

}  // namespace

double Median(Samples samples) {
  if (samples.empty()) throw std::runtime_error("there is nothing to take the median of");
  std::sort(samples.begin(), samples.end());
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

std::string AsTable(const Report& report) {
  constexpr char kRow[] = "%-48s %-30s %-8s %-7s %-28s %s\n";
  std::string table = report.gpu + ". Each cell: median [least, most].\n";
  absl::StrAppendFormat(&table, kRow, "Figure", "Result", "Target", "", "Measured", "Baseline");
  for (const Figure& figure : report.figures) {
    absl::StrAppendFormat(&table, kRow, figure.name, Text(figure.result), Text(figure.target),
                          Verdict(figure), Text(figure.measured), Text(figure.baseline));
    if (!figure.note.empty()) absl::StrAppend(&table, "    ", figure.note, "\n");
  }
  for (const std::string& error : report.errors) absl::StrAppend(&table, "FAILED ", error, "\n");
  return table;
}

std::string AsJson(const Report& report) {
  Json figures = Json::array();
  for (const Figure& figure : report.figures) {
    figures.push_back({{"name", figure.name},
                       {"result", ToJson(figure.result)},
                       {"target", Text(figure.target)},
                       {"verdict", Verdict(figure)},
                       {"measured", ToJson(figure.measured)},
                       {"baseline", ToJson(figure.baseline)},
                       {"note", figure.note}});
  }
  return Json{{"gpu", report.gpu}, {"figures", figures}, {"errors", report.errors}}.dump(2) + "\n";
}

}  // namespace relight::bench
