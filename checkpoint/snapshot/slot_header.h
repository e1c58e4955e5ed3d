// The first bytes of a snapshot slot's shared memory: what it holds, and whether that counts.
#pragma once

#include <cstdint>
#include <optional>

#include "proto/state.pb.h"

namespace relight {

struct SlotHeader {
  // Written by the host before the copy is queued.
  struct Label {
    uint64_t ticket;  // The launch in the upper 24 bits, and a count below. Never 0.
    int64_t step;
    uint32_t lineage;
    uint32_t revision;
    uint64_t entry_count;
    uint64_t state_bytes;  // Of the serialized pb::State.
    uint32_t state_crc;
    uint32_t crc;  // Of the fields above.
  };
  Label label;

  // Written by whoever copies, which is the GPU where there is one.
  uint64_t began_ns;
  uint64_t ended_ns;
  uint64_t poisoned_ticket;  // The copy ran, and found a new NaN or infinity.
  uint64_t mark;             // Written last. The snapshot counts only if it equals the ticket.
};

// Sets `label.crc`.
void Seal(SlotHeader::Label& label);

// The state that a header vouches for, or nothing if it is uncommitted or damaged. The bytes behind
// it still have to be verified.
std::optional<pb::StateId> CommittedState(const SlotHeader& header);

// The same from a slot's shared-memory descriptor, without mapping it.
std::optional<pb::StateId> CommittedState(int fd);

}  // namespace relight
