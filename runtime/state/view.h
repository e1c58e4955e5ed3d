// A state and where its bytes are, whether in the trainer's memory or in a snapshot.
#pragma once

#include <cstdint>
#include <vector>

#include "proto/state.pb.h"

namespace relight {

struct Region {
  char* data = nullptr;
  uint64_t bytes = 0;
  bool on_gpu = false;

  // In the trainer's memory.
  uint64_t mask = 0;     // For the finiteness scan; 0 if it is not scanned.
  bool watched = false;  // It has been seen finite, and must stay so.
  uint64_t offset = 0;   // Its place in a snapshot's device or host area.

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
