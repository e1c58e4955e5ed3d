// Refuses, before it costs any training, state that a checkpoint could not hold or bring back.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "runtime/state/tracked_state.h"

namespace relight {

// Errors have kind kMisuse. For the training thread.
class StateChecks {
 public:
  explicit StateChecks(TrackedState& tracked) : tracked_(tracked) {}

  // Before the loop, a name's second address would drop its first. A blob has no address.
  absl::Status BeforeTrack(std::string_view name, std::optional<const void*> address);
  // For a process that runs code which the run's first one did not, or a rehearsal.
  void AllowMoves() { moves_allowed_ = true; }

  // The trainer asks what will be restored, so it can make a place for anything.
  void AskedWhatIsSaved();
  void LoopBegins();

  absl::Status AtBoundary(const pb::State& heading);

 private:
  absl::Status CheckRestorable();
  absl::Status CheckLimits(const pb::State& heading);

  TrackedState& tracked_;
  absl::flat_hash_map<std::string, std::optional<const void*>> addresses_;
  bool moves_allowed_ = false;
  bool asked_ = false;
  // The only entries that a restore can fill, and their forms. Unset if it can fill any.
  std::optional<absl::flat_hash_map<std::string, std::string>> restorable_;
  uint64_t restorable_version_ = 0;
  std::optional<size_t> most_entries_;  // That were found within the limits.
};

}  // namespace relight
