// The first bytes of a snapshot slot's shared memory: what it holds, and whether that counts.
#pragma once

#include <cstdint>
#include <optional>

#include "checkpoint/snapshot/slot_records.h"
#include "proto/state.pb.h"

namespace relight {

struct SlotHeader {
  // Written by the host before the copy is queued.
  struct Label {
    uint64_t ticket;  // The launch in the upper 24 bits, and a count below. Never 0.
    int64_t step;
    uint32_t lineage;
    uint32_t revision;
    int64_t taken_ns;            // MonotonicNanos().
    int64_t last_checkpoint_ns;  // Carried along, so that faults do not keep putting the next off.
    uint64_t device_area;        // Offsets in the shared memory; see slot_layout.h.
    uint64_t host_area;
    uint64_t state_offset;  // Of the serialized pb::State.
    uint64_t state_bytes;
    uint64_t entries;  // With state_bytes, the SnapshotSize.
    uint64_t device_bytes;
    uint64_t host_bytes;
    uint32_t state_crc;
    uint32_t crc;  // Of the fields above.
  };
  Label label;
  Commit commit;
  // The ticket, while this state is meant for a checkpoint and its save has not ended.
  // A successor then saves it, since a dying worker's request may never have been read.
  uint64_t awaits_save;
};

// Sets `label.crc`.
void Seal(SlotHeader::Label& label);

pb::StateId StateOf(const SlotHeader::Label& label);

// The state that a header vouches for, or nothing if it is uncommitted or damaged. The bytes behind
// it still have to be verified.
std::optional<pb::StateId> CommittedState(const SlotHeader& header);

// Reads a slot's shared-memory descriptor without mapping it. On failure, gives an empty header.
SlotHeader ReadSlotHeader(int fd);

}  // namespace relight
