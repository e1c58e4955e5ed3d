#include "cli/check/interruptions.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/status/words.h"

namespace relight {
namespace {

std::string Resumption(const pb::Event::Restored& restored) {
  if (restored.tier() == pb::NO_TIER) return "started over, before any snapshot";
  return absl::StrCat("resumed at step ", restored.id().step(), " from ",
                      TierName(restored.tier()));
}

}  // namespace

// Odd steps lie inside a cycle of gradient accumulation, where most can be forgotten.
Interruptions::Interruptions(int64_t steps) : stop_step(steps / 2) {
  if (const int64_t early = (steps / 4) | 1; early < stop_step) {
    faults.push_back({"illegal_address", early});
  }
  faults.push_back({"kill", std::min((stop_step + steps / 4 + 1) | 1, steps - 1)});
}

std::string Interruptions::Injections() const {
  return absl::StrJoin(faults, ",", [](std::string* out, const Fault& fault) {
    absl::StrAppend(out, fault.kind, "@", fault.step);
  });
}

absl::StatusOr<std::vector<std::string>> Interruptions::Prove(const RunStatus& status) const {
  const std::optional<pb::Event::Restored>& restored = status.first_restored;
  if (!restored || restored->tier() != pb::DISK || restored->id().step() != stop_step) {
    return absl::InternalError(absl::StrCat("the run that was stopped at step ", stop_step,
                                            " did not resume there from disk"));
  }
  std::multimap<int64_t, std::string> by_step = {
      {stop_step, absl::StrCat("stop at step ", stop_step, ": ", Resumption(*restored))}};

  // In order, not by step: on a GPU the host may be steps ahead when it sees a fault.
  auto record = status.faults.begin();
  for (const Fault& fault : faults) {
    const std::string name = absl::StrCat(fault.kind, " at step ", fault.step);
    record = std::find_if(record, status.faults.end(), [](auto& seen) { return seen.injected; });
    if (record == status.faults.end()) {
      return absl::InternalError(absl::StrCat("the fault ", name, " did not fire"));
    }
    if (!record->restored) {
      return absl::InternalError(absl::StrCat("the run did not resume after ", name));
    }
    by_step.emplace(fault.step, absl::StrCat(name, ": ", Resumption(*record->restored)));
    ++record;
  }
  std::vector<std::string> lines;
  lines.reserve(by_step.size());
  for (const auto& [step, line] : by_step) lines.push_back(line);
  return lines;
}

}  // namespace relight
