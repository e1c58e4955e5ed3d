// The parts of a slot's shared memory that the GPU writes. Kernels include this.
#pragma once

#include <cstdint>

#include "checkpoint/snapshot/word_sum.h"

namespace relight {

// Written by whoever copies, which is the GPU where there is one.
struct Commit {
  uint64_t began_ns;  // By the copier's own clock.
  uint64_t ended_ns;
  uint64_t awaited_ns;  // When training began to wait for an overlapped copy; 0 if it has not.
  uint64_t rejected;    // The ticket, if the copy found a new NaN or infinity.
  uint64_t mark;        // Written last. The snapshot counts only if it equals the label's ticket.
};

// One for each entry of the state.
struct EntryRecord {
  Scan scan;
  uint64_t offset;     // Within its area.
  uint64_t on_device;  // Whether that is the device area.
};

}  // namespace relight
