// Boundary records: all of a snapshot but the bytes of its late entries, which stay with the
// trainer. After a fault, a helper rescues them from there.
#pragma once

#include <functional>
#include <string>

#include "runtime/tiers/snapshotter.h"

namespace relight {

// What a rescue needs to know of the trainer's GPU memory.
struct TrainerMemory {
  uint64_t bytes_at_start = 0;  // In use when it first asked for its saved state.
  // Has it give back what it only caches, if it can spare that many bytes at its peak.
  std::function<absl::Status(int64_t bytes)> trim_cache;
};

// For the training thread of a lone, supervised worker.
class BoundaryRecords {
 public:
  BoundaryRecords(Link& link, TrackedState& tracked, Snapshotter& snapshots, Budget& budget,
                  TrainerMemory memory)
      : link_(link),
        tracked_(tracked),
        snapshots_(snapshots),
        budget_(budget),
        memory_(std::move(memory)) {}
  BoundaryRecords(const BoundaryRecords&) = delete;
  BoundaryRecords& operator=(const BoundaryRecords&) = delete;
  ~BoundaryRecords() { Withdraw(); }

  // Whether one of the state that was last gathered is small, and leaves something out.
  bool Suit() const;
  bool can_rescue() const { return can_rescue_; }

  struct Order {
    bool for_rescue;   // If not, it only measures.
    bool may_check;    // No snapshot of this boundary needs the update.
    bool may_reserve;  // GPU memory, for the helper's context.
    int64_t last_checkpoint_ns;
  };
  // After Gather. It skips its turn if the host is far ahead of the GPU.
  absl::Status Take(Gpu& gpu, const Order& order);
  // No fault is rescued after this, and the supervisor lets go of what it held for one.
  void Withdraw();

 private:
  absl::Status FindAllocations(Gpu& gpu);
  absl::StatusOr<UniqueFd> KeepRoomForHelper(Gpu& gpu, bool may_reserve);
  absl::Status MakeSlots(Gpu& gpu, bool for_rescue, const UniqueFd& reserve);
  absl::Status Provide(Gpu& gpu, const Order& order);

  Link& link_;
  TrackedState& tracked_;
  Snapshotter& snapshots_;
  Budget& budget_;
  const TrainerMemory memory_;

  SlotTable table_{{}};
  bool can_rescue_ = true;
  UniqueFd release_;  // Valid while the supervisor holds the records.
  bool has_reserve_ = false;
  std::string allocations_;
  bool successor_fits_ = false;
  uint64_t allocations_version_ = 0;
  uint64_t checked_version_ = 0;
  int64_t taken_ = 0;
  int64_t next_check_ = 0;
};

}  // namespace relight
