// Where things lie in a slot's shared memory:
//
//   SlotHeader | an EntryRecord for each entry | device area | pb::State | host area
//
// The device area holds the entries that came from GPU memory. In a slot of the device tier it is
// the exported GPU memory instead, and takes no room here. The GPU needs access to all that comes
// before the pb::State. Entries are aligned, not packed as in a checkpoint, since the copy kernel
// is fastest on aligned memory and a checkpoint is gathered through a buffer anyway.
//
// A boundary record is laid out like a host slot. Its device area ends before the late entries, and
// its host area ends with the allocations that hold them.
#pragma once

#include <cstdint>

#include "checkpoint/snapshot/slot_header.h"
#include "checkpoint/snapshot/slot_records.h"

namespace relight {

inline constexpr uint64_t kPageBytes = 4096;
inline constexpr uint64_t kHugePageBytes = 2 << 20;
inline constexpr uint64_t kRecordsOffset = 256;
static_assert(sizeof(SlotHeader) <= kRecordsOffset);

constexpr uint64_t RoundUp(uint64_t bytes, uint64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

// The room that an entry takes in its area.
constexpr uint64_t PaddedSize(uint64_t bytes) { return RoundUp(bytes, 128); }

// What a snapshot has to hold.
struct SnapshotSize {
  uint64_t entries = 0;
  uint64_t device_bytes = 0;
  uint64_t host_bytes = 0;
  uint64_t state_bytes = 0;
};

struct SlotLayout {
  SlotLayout(const SnapshotSize& size, bool device_tier)
      : device_area(RoundUp(kRecordsOffset + size.entries * sizeof(EntryRecord), kPageBytes)),
        state(device_area + (device_tier ? 0 : RoundUp(size.device_bytes, kPageBytes))),
        host_area(state + PaddedSize(size.state_bytes)),
        end(host_area + size.host_bytes) {}

  uint64_t device_area;
  uint64_t state;
  uint64_t host_area;
  uint64_t end;
};

inline EntryRecord* RecordsOf(char* slot) {
  return reinterpret_cast<EntryRecord*>(slot + kRecordsOffset);
}

}  // namespace relight
