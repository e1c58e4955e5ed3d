// Reads a snapshot's description from a slot, trusting none of it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/state.pb.h"

namespace relight {

struct SlotContents {
  struct Place {
    bool in_gpu_memory;
    uint64_t offset;  // In the slot's GPU memory or its shared memory. Within bounds.
    uint64_t bytes;
    uint64_t sum;  // What the bytes there must add up to.
  };
  pb::State state;
  std::vector<Place> places;  // By entry. An alias has its target's.
};

// `gpu_bytes` is the size of the slot's GPU memory, for a slot of the device tier. DataLoss if the
// snapshot is uncommitted or its description is damaged.
absl::StatusOr<SlotContents> ReadSlot(std::string_view memory, std::optional<uint64_t> gpu_bytes);

}  // namespace relight
