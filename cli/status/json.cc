#include "nlohmann/json.hpp"

#include "cli/status/render.h"
#include "cli/status/words.h"
#include "recovery/classify/kinds.h"

namespace relight {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
Json NullUnless(bool known, const T& value) {
  return known ? Json(value) : Json();
}

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}
Json OrNull(const std::string& text) { return NullUnless(!text.empty(), text); }

Json FaultJson(const FaultRecord& record) {
  const pb::Fault& fault = record.failed.fault();
  const pb::Event::Restored restored = record.restored.value_or(pb::Event::Restored());
  return {
      {"kind", KindName(fault.kind())},
      {"step", NullUnless(fault.step() >= 0, fault.step())},
      {"rank", NullUnless(fault.has_rank(), fault.rank())},
      {"resumed_step", NullUnless(record.restored.has_value(), restored.id().step())},
      {"tier", NullUnless(restored.tier() != pb::NO_TIER, TierName(restored.tier()))},
      {"rescued", restored.rescued()},
      {"recovery_ms", NullUnless(restored.has_recovery_ms(), restored.recovery_ms())},
      {"lost_steps", OrNull(record.lost_steps)},
      {"resumed_file", OrNull(record.resumed_file)},
      {"injected", record.injected},
      {"unix_ms", record.unix_ms},
      {"error", OrNull(fault.error())},
      {"scope", OrNull(fault.scope())},
      {"kernel", OrNull(fault.kernel())},
      {"source_location", OrNull(fault.source_location())},
      {"place", OrNull(fault.place())},
      {"stacks_file", OrNull(fault.stacks_file())},
  };
}

Json MirrorJson(const MirrorStatus& mirror) {
  return {
      {"path", OrNull(mirror.path)},           {"step", OrNull(mirror.step)},
      {"lag_steps", OrNull(mirror.lag_steps)}, {"synced_unix_ms", OrNull(mirror.synced_unix_ms)},
      {"error", OrNull(mirror.error)},         {"may_upload_late", mirror.may_upload_late},
  };
}

Json TiersJson(const RunStatus& status) {
  Json tiers = Json::object();
  for (const pb::Tier tier : {pb::DEVICE, pb::HOST, pb::DISK}) {
    Json& json = tiers[TierName(tier)];
    const auto found = status.tiers.find(tier);
    if (found == status.tiers.end() || !found->second.step) continue;
    json = {{"step", *found->second.step}, {"unix_ms", OrNull(found->second.unix_ms)}};
  }
  return tiers;
}

Json MachineJson(const MachineStatus& machine) {
  return {
      {"machine", machine.number},    {"state", StateName(machine.state)},
      {"host", OrNull(machine.host)}, {"step", OrNull(machine.step)},
      {"restarts", machine.restarts}, {"updated_unix_ms", OrNull(machine.updated_unix_ms)},
  };
}

}  // namespace

std::string StatusJson(const RunStatus& status, bool one_line) {
  Json faults = Json::array();
  for (const FaultRecord& record : status.faults) faults.push_back(FaultJson(record));
  Json machines = Json::array();
  for (const MachineStatus& machine : status.machines) machines.push_back(MachineJson(machine));
  const Timeline& timeline = status.timeline;
  const Json json = {
      {"state", StateName(status.state)},
      {"step", OrNull(status.step)},
      {"total_steps", OrNull(status.total_steps)},
      {"steps_per_second", OrNull(status.steps_per_second)},
      {"seconds_left", OrNull(status.seconds_left)},
      {"overhead_percent", OrNull(status.overhead_percent)},
      {"lost_steps", NullUnless(timeline.has_steps(), timeline.lost_steps())},
      {"lost_seconds",
       NullUnless(timeline.has_steps(), timeline.SecondsByActivity()[Timeline::kLost])},
      {"restarts", status.restarts},
      {"checkpoints", status.checkpoints},
      {"faults", std::move(faults)},
      {"skipped_steps", status.skipped_steps},
      {"tiers", TiersJson(status)},
      {"mirror", status.mirror ? MirrorJson(*status.mirror) : Json()},
      {"machines", std::move(machines)},
      {"exit_code", status.ended ? Json(status.ended->exit_code()) : Json()},
      {"pid", OrNull(status.pid)},
      {"host", OrNull(status.host)},
      {"updated_unix_ms", OrNull(status.updated_unix_ms)},
      {"warnings", status.warnings},
  };
  // In ASCII, since a terminal obeys some other characters.
  return json.dump(one_line ? -1 : 2, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace relight
