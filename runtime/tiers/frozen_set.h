// The frozen entries, which are written once and which states refer to by a number. Their bytes are
// compared before each snapshot, and one that has changed becomes an ordinary entry.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "checkpoint/store/store.h"
#include "runtime/device/device.h"
#include "runtime/ranks/group.h"
#include "runtime/state/tracked_state.h"

namespace relight {

// For the training thread. Tracked memory must be up to date, with nothing queued on it.
class FrozenSet {
 public:
  // With several ranks, only replicated entries may be frozen. Rank 0 writes the set, and the
  // others come to the same number by themselves.
  FrozenSet(TrackedState& tracked, Store& store, const Group& group)
      : tracked_(tracked), store_(store), group_(group) {}

  // Takes the entries' present bytes for those that they keep, unless these are known already.
  absl::Status Learn(Gpu* gpu);
  void Forget() { learned_ = false; }

  // For a restore. Thaws the ordinary entries of `saved`, and says whether the rest are its frozen
  // ones, byte for byte.
  bool Matches(const pb::State& saved);

  // Thaws what has changed.
  absl::Status Check(Gpu* gpu);
  // After Check, writes the set unless the disk has it. It thaws a set that it does not write.
  void Save(Gpu* gpu, SharedProgress& progress);

  // For a state whose other entries are gathered already: writes the set with the bytes that it has
  // now, thaws nothing, and gives its number.
  absl::StatusOr<uint64_t> SaveAsItIs(Gpu* gpu, SharedProgress& progress);

  // Of the set as Save left it; 0 if nothing is frozen.
  uint64_t id() const { return saved_id_; }
  // Whether Save has seen the entries that are frozen now.
  bool settled() const { return saved_version_ == tracked_.frozen_version(); }

 private:
  struct Content {
    uint64_t digest;
    Scan scan;
  };

  absl::StatusOr<absl::flat_hash_map<std::string, Content>> Read(Gpu* gpu);
  uint64_t Digest();
  bool IsWorthWriting();
  absl::Status Write(uint64_t id, Gpu* gpu, SharedProgress& progress);
  void Thaw(const std::vector<std::string>& names);

  TrackedState& tracked_;
  Store& store_;
  const Group& group_;
  absl::flat_hash_map<std::string, Content> contents_;
  bool learned_ = false;
  uint64_t saved_id_ = 0;
  uint64_t saved_version_ = 0;
  int sets_ = 0;  // That this process has had.
};

}  // namespace relight
