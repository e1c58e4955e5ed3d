// The parts of a slot's shared memory that the GPU writes. Kernels include this.
#pragma once

#include <cstdint>

#include "checkpoint/snapshot/word_sum.h"

namespace relight {

// Written by whoever copies, which is the GPU where there is one.
struct Commit {
  uint64_t began_ns;  // By the copier's own clock.
  uint64_t ended_ns;
  // Around the check of the late entries, for which training waits before its update. Or 0.
  uint64_t awaited_ns;
  uint64_t checked_ns;
  uint64_t checked;   // The ticket, once that check has ended or was given up.
  uint64_t rejected;  // The ticket, if the copy found a new NaN or infinity.
  uint64_t mark;      // Written last. The snapshot counts only if it equals the label's ticket.
};

// One for each entry of the state.
struct EntryRecord {
  enum Area : uint32_t {
    kHost,
    kDevice,
    kLeftOnGpu,  // In a boundary record, at an address. Once rescued, in the slot's GPU memory.
  };
  Scan scan;
  uint64_t offset;  // Within its area.
  Area area;
  uint32_t changed;  // Between the boundary and the update.
};

}  // namespace relight
