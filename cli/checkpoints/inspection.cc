#include "cli/checkpoints/inspection.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "base/message.h"
#include "checkpoint/format/entries.h"
#include "nlohmann/json.hpp"
#include "proto/json.h"

namespace relight {
namespace {

using Json = nlohmann::ordered_json;

Json JsonOf(const Number& number) {
  const double* real = std::get_if<double>(&number);
  if (real != nullptr && !std::isfinite(*real)) return NonFiniteName(*real);
  return std::visit([](auto value) { return Json(value); }, number);
}

std::string TextOf(const Number& number) {
  const Json json = JsonOf(number);
  return json.is_string() ? json.get<std::string>() : json.dump();
}

template <typename Value>
std::map<std::string, Value> Sorted(const google::protobuf::Map<std::string, Value>& map) {
  return {map.begin(), map.end()};
}

Json JsonOf(const google::protobuf::Map<std::string, double>& metrics) {
  Json json = Json::object();
  for (const auto& [name, value] : Sorted(metrics)) json[name] = JsonOf(value);
  return json;
}

Json JsonOf(const Inspection::Row& row) {
  const pb::Entry& entry = row.entry;
  Json json;
  json["name"] = entry.name();
  json["kind"] = absl::AsciiStrToLower(pb::Entry::Kind_Name(entry.kind()));
  json["dtype"] = DTypeName(entry.dtype());
  json["shape"] = std::vector<uint64_t>(entry.shape().begin(), entry.shape().end());
  if (entry.has_place()) {
    const pb::Entry::Place& place = entry.place();
    json["offset"] = std::vector<uint64_t>(place.offset().begin(), place.offset().end());
    json["whole_shape"] =
        std::vector<uint64_t>(place.whole_shape().begin(), place.whole_shape().end());
  }
  json["bytes"] = ByteSize(entry);
  json["frozen"] = row.frozen;
  if (!entry.alias_of().empty()) json["alias_of"] = entry.alias_of();
  for (const Number& number : row.values) {
    (entry.shape().empty() ? json["value"] : json["value"].emplace_back()) = JsonOf(number);
  }
  return json;
}

std::string Remark(const Inspection::Row& row) {
  std::vector<std::string> parts;
  if (row.frozen) parts.emplace_back("frozen");
  if (!row.entry.alias_of().empty()) parts.push_back("tied to " + Quoted(row.entry.alias_of()));
  if (!row.values.empty()) parts.emplace_back("=");
  for (const Number& number : row.values) parts.push_back(TextOf(number));
  return parts.empty() ? "" : "  " + absl::StrJoin(parts, " ");
}

void PrintFacts(const Inspection& inspection, std::ostream& out) {
  const pb::State& state = inspection.manifest.state();
  const auto fact = [&](std::string_view label, const auto&... pieces) {
    out << absl::StrFormat("%-12s %s\n", label, Printable(absl::StrCat(pieces...)));
  };
  fact("checkpoint", inspection.path);
  fact("step", state.id().step(), state.finished() ? " (finished)" : "");
  if (state.position().ByteSizeLong() > 0) {
    fact("position", "epoch ", state.position().epoch(), ", batch ", state.position().batch());
  }
  if (state.ranks() > 1) fact("ranks", state.ranks(), "; these are the entries of the first");
  fact("run", state.run_id(), ", lineage ", state.id().lineage());
  fact("written",
       absl::FormatTime("%Y-%m-%d %H:%M:%S UTC by ",
                        absl::FromUnixMillis(inspection.manifest.written_unix_ms()),
                        absl::UTCTimeZone()),
       inspection.manifest.written_by(), ", format ", inspection.manifest.format_version());
  if (!inspection.steps.empty()) fact("all steps", absl::StrJoin(inspection.steps, " "));
  if (!state.fingerprint().empty()) fact("fingerprint", state.fingerprint());
  for (const auto& [name, value] : Sorted(state.metrics()))
    fact("metric", name, " = ", TextOf(value));
  for (const auto& [name, value] : Sorted(state.environment()))
    fact("environment", name, " = ", value);
  fact("entries", inspection.rows.size(), ", ", FormatBytes(inspection.bytes));
}

}  // namespace

void PrintText(const Inspection& inspection, std::ostream& out) {
  PrintFacts(inspection, out);
  constexpr size_t kWidest = 60;
  size_t name_width = 0;
  size_t type_width = 0;
  for (const Inspection::Row& row : inspection.rows) {
    name_width = std::clamp(row.entry.name().size(), name_width, kWidest);
    type_width = std::clamp(Describe(row.entry).size(), type_width, kWidest);
  }
  for (const Inspection::Row& row : inspection.rows) {
    out << absl::StrFormat("  %-*s  %-*s  %8s%s\n", name_width, Printable(row.entry.name()),
                           type_width, Describe(row.entry), FormatBytes(ByteSize(row.entry)),
                           Remark(row));
  }
}

void PrintJson(const Inspection& inspection, std::ostream& out) {
  const pb::State& state = inspection.manifest.state();
  Json json;
  json["path"] = ValidUtf8(inspection.path);
  json["format_version"] = inspection.manifest.format_version();
  json["written_by"] = inspection.manifest.written_by();
  json["written_unix_ms"] = inspection.manifest.written_unix_ms();
  json["run_id"] = state.run_id();
  json["step"] = state.id().step();
  json["lineage"] = state.id().lineage();
  json["revision"] = state.id().revision();
  json["finished"] = state.finished();
  json["epoch"] = state.position().epoch();
  json["batch"] = state.position().batch();
  if (!inspection.steps.empty()) json["checkpoints"] = inspection.steps;
  json["fingerprint"] = state.fingerprint();
  json["metrics"] = JsonOf(state.metrics());
  json["best_metrics"] = JsonOf(state.best_metrics());
  json["environment"] = Sorted(state.environment());
  json["bytes"] = inspection.bytes;
  Json& entries = json["entries"] = Json::array();
  for (const Inspection::Row& row : inspection.rows) entries.push_back(JsonOf(row));
  out << json << '\n';
}

}  // namespace relight
