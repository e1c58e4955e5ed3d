// The snapshots that outlive a worker because the supervisor holds their descriptors.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "base/unique_fd.h"
#include "proto/control.pb.h"
#include "proto/journal/journal.pb.h"

namespace relight {

// A slot stays until its worker drops it or its memory is wanted. For the loop's thread.
class HeldSlots {
 public:
  absl::Status Hold(const pb::Slot& slot, int rank, std::vector<UniqueFd> descriptors);
  void Drop(uint64_t id) { held_.erase(id); }
  void DropTier(pb::Tier tier);

  // Drops those of all other ranks.
  void KeepRanks(const std::vector<int>& ranks);

  std::vector<uint64_t> Of(int rank) const;
  std::optional<uint64_t> Rescued() const;
  // The states that the slots' marks vouch for, by slot, without those that `history` abandons.
  std::map<uint64_t, pb::StateId> Committed(const pb::History& history) const;
  // Whether the worker meant this slot's state for a checkpoint, and has had no answer.
  bool AwaitsSave(uint64_t id) const;

  // Adds the newest of those in each tier.
  void DescribeNewest(const pb::History& history, pb::Event::Progress& into) const;

  // Adds those of `ids` that are still held to a message, and returns the descriptors to go with
  // it.
  std::vector<int> Describe(const std::vector<uint64_t>& ids,
                            google::protobuf::RepeatedPtrField<pb::Slot>& into) const;

 private:
  struct Held {
    pb::Slot slot;
    std::vector<UniqueFd> descriptors;
  };

  std::map<uint64_t, Held> held_;
};

}  // namespace relight
