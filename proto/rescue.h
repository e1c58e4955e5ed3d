// What a worker, its supervisor and a helper must agree on for a rescue.
#pragma once

#include <cstddef>

#include "proto/control.pb.h"

namespace relight {

// HoldRecords comes with an eventfd, this many boundary records, and perhaps a piece of GPU memory
// that keeps room for the helper's context. Without any descriptor, it takes the offer back.
inline constexpr size_t kBoundaryRecords = 4;

// The context is dead, and the GPU's memory is not in doubt.
inline bool AllowsRescue(pb::FailureKind kind) {
  return kind == pb::CONTEXT_FAULT || kind == pb::DEVICE_ASSERT;
}

inline bool IsRescued(const pb::Slot& slot) { return slot.piece_bytes() != 0; }

// How many travel with the slot.
inline size_t DescriptorCount(const pb::Slot& slot) {
  return 1 +
         (IsRescued(slot) ? slot.device_bytes() / slot.piece_bytes() : slot.device_bytes() != 0);
}

}  // namespace relight
