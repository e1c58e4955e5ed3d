// A state and where its bytes are, whether in the trainer's memory or in a snapshot.
#pragma once

#include <cstdint>
#include <vector>

#include "proto/state.pb.h"

namespace relight {

// On the way to the host, the copy engine takes entries from this size on, and leaves the
// multiprocessors to training. For smaller ones a call each would cost more than it saves.
constexpr uint64_t kLargeEntryBytes = 256 << 10;

struct Region {
  char* data = nullptr;
  uint64_t bytes = 0;
  bool on_gpu = false;

  // In the trainer's memory.
  uint64_t mask = 0;     // For the finiteness scan; 0 if it is not scanned.
  bool watched = false;  // It has been seen finite, and must stay so.
  uint64_t offset = 0;   // Its place in a snapshot's device or host area.
  // A large GPU entry that has never been seen to change before the step's update. It can be read
  // beside the forward and backward pass.
  bool late = false;

  // In a snapshot, or once scanned.
  uint64_t sum = 0;
};

struct StateView {
  pb::State state;
  std::vector<Region> regions;  // By entry. An alias has its target's.

  int size() const { return static_cast<int>(regions.size()); }
  bool IsAlias(int entry) const { return !state.entries(entry).alias_of().empty(); }
};

}  // namespace relight
