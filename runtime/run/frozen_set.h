// The frozen entries, which are written once and which states refer to by a number.
#pragma once

#include <cstdint>

#include "checkpoint/store/store.h"
#include "runtime/device/device.h"
#include "runtime/state/tracked_state.h"

namespace relight {

class FrozenSet {
 public:
  FrozenSet(TrackedState& tracked, Store& store) : tracked_(tracked), store_(store) {}

  // 0 if nothing is frozen. Waits for the device if what is tracked has changed.
  absl::StatusOr<uint64_t> Id(Device& device);
  void BytesChanged() { known_version_ = kUnknown; }

  // Writes the set unless the disk has it. After a failure it warns, and rests a while unless
  // `last_chance`.
  absl::Status Save(Device& device, Board& board, bool last_chance);

 private:
  static constexpr uint64_t kUnknown = UINT64_MAX;

  TrackedState& tracked_;
  Store& store_;
  uint64_t known_version_ = 0;
  uint64_t id_ = 0;
  uint64_t saved_id_ = 0;
  int64_t retry_ns_ = 0;
};

}  // namespace relight
