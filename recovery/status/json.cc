#include "nlohmann/json.hpp"

#include "absl/strings/ascii.h"
#include "recovery/classify/kinds.h"
#include "recovery/status/render.h"

namespace relight {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
Json NullUnless(bool known, const T& value) {
  return known ? Json(value) : Json();
}

Json OrNull(const std::optional<int64_t>& value) { return value ? Json(*value) : Json(); }
Json OrNull(const std::string& text) { return NullUnless(!text.empty(), text); }

Json FaultJson(const FaultRecord& record) {
  const pb::Fault& fault = record.failed.fault();
  const pb::Event::Restored restored = record.restored.value_or(pb::Event::Restored());
  return {
      {"kind", KindName(fault.kind())},
      {"step", NullUnless(fault.step() >= 0, fault.step())},
      {"resumed_step", NullUnless(record.restored.has_value(), restored.id().step())},
      {"tier", NullUnless(restored.tier() != pb::NO_TIER,
                          absl::AsciiStrToLower(pb::Tier_Name(restored.tier())))},
      {"recovery_ms", NullUnless(restored.has_recovery_ms(), restored.recovery_ms())},
      {"resumed_file", OrNull(record.resumed_file)},
      {"injected", record.injected},
      {"unix_ms", record.unix_ms},
      {"error", OrNull(fault.error())},
      {"scope", OrNull(fault.scope())},
      {"kernel", OrNull(fault.kernel())},
      {"source_location", OrNull(fault.source_location())},
  };
}

Json MirrorJson(const MirrorStatus& mirror) {
  return {
      {"path", OrNull(mirror.path)},           {"step", OrNull(mirror.step)},
      {"lag_steps", OrNull(mirror.lag_steps)}, {"synced_unix_ms", OrNull(mirror.synced_unix_ms)},
      {"error", OrNull(mirror.error)},
  };
}

}  // namespace

std::string StatusJson(const RunStatus& status) {
  Json faults = Json::array();
  for (const FaultRecord& record : status.faults) faults.push_back(FaultJson(record));
  const Json json = {
      {"state", StateName(status.state)},
      {"step", OrNull(status.step)},
      {"total_steps", OrNull(status.total_steps)},
      {"restarts", status.restarts},
      {"checkpoints", status.checkpoints},
      {"faults", std::move(faults)},
      {"skipped_steps", status.skipped_steps},
      {"mirror", status.mirror ? MirrorJson(*status.mirror) : Json()},
      {"exit_code", status.ended ? Json(status.ended->exit_code()) : Json()},
      {"pid", OrNull(status.pid)},
      {"host", OrNull(status.host)},
      {"updated_unix_ms", OrNull(status.updated_unix_ms)},
      {"warnings", status.warnings},
  };
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace relight
