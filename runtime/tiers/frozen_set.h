// The frozen entries, which are written once and which states refer to by a number. Their bytes are
// compared before each snapshot, and one that has changed becomes an ordinary entry.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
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
  // With several ranks there are two sets. Rank 0 writes the replicated entries, and the others
  // come to the same number by themselves. Each rank writes the rest of its own.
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
  // After Check, writes each set unless the disk has it. It thaws a set that it does not write.
  void Save(Gpu* gpu, SharedProgress& progress);

  // For a state whose other entries are gathered already: writes the sets with the bytes that they
  // have now, thaws nothing, and puts their numbers into `heading`.
  absl::Status SaveAsItIs(Gpu* gpu, SharedProgress& progress, pb::State& heading);

  // Of the sets as Save left them: the common one and this rank's own. 0 for one that is empty.
  std::pair<uint64_t, uint64_t> ids() const { return {common_.saved_id, own_.saved_id}; }
  // Whether Save has seen the entries that are frozen now.
  bool settled() const { return saved_version_ == tracked_.frozen_version(); }

 private:
  struct Content {
    uint64_t digest;
    Scan scan;
  };

  struct Set {
    bool is_own;
    uint64_t saved_id = 0;
    int versions = 0;  // That this process has had.
  };

  bool IsOwn(const pb::Entry& entry) const;
  absl::StatusOr<absl::flat_hash_map<std::string, Content>> Read(Gpu* gpu);
  StateView ViewOf(const Set& set);
  uint64_t Digest(const Set& set);
  bool IsWorthWriting(const Set& set);
  absl::Status Write(const Set& set, uint64_t id, Gpu* gpu, SharedProgress& progress);
  void Save(Set& set, Gpu* gpu, SharedProgress& progress);
  void Thaw(const std::vector<std::string>& names);

  TrackedState& tracked_;
  Store& store_;
  const Group& group_;
  absl::flat_hash_map<std::string, Content> contents_;
  bool learned_ = false;
  Set common_{false};
  Set own_{true};
  uint64_t saved_version_ = 0;
};

}  // namespace relight
