// The parts of a slot's shared memory that the GPU writes. Kernels include this.
#pragma once

#include <cstdint>

#include "checkpoint/snapshot/word_sum.h"

namespace relight {

// Written by whoever copies, which is the GPU where there is one. Both hold tickets.
struct Commit {
  uint64_t poisoned;  // The copy ran, and found a new NaN or infinity.
  uint64_t mark;      // Written last. The snapshot counts only if it equals the label's ticket.
};

// One for each entry of the state.
struct EntryRecord {
  Scan scan;
  uint64_t offset;     // Within its area.
  uint64_t on_device;  // Whether that is the device area.
};

}  // namespace relight
