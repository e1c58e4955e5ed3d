// What the host hands to the kernels of kernels.cu.
#pragma once

#include <cstdint>

#include "checkpoint/snapshot/slot_records.h"

namespace relight {

constexpr uint32_t kTileBytes = 64 << 10;  // One block's share.
constexpr uint32_t kCopyThreads = 256;
constexpr uint32_t kCommitThreads = 512;

// Bytes to scan, and perhaps to copy. Never empty.
struct Span {
  uint64_t from;
  uint64_t to;  // Added to the launch's base.
  uint64_t bytes;
  uint64_t mask;
  uint32_t first_tile;
  uint32_t record;   // Its EntryRecord.
  uint32_t copied;   // 0 to scan only.
  uint32_t watched;  // Whether a non-finite number in it rejects the snapshot.
};

// GPU memory that lasts from one launch to the next.
struct Control {
  // After a rejected snapshot, those queued behind it must not overwrite the last good one. A
  // particular value, so that a stray write does not pass for it.
  static constexpr uint64_t kHalted = 0x68616c7465642121;
  uint64_t halted;
  uint64_t began_ns;
};

// What the kernel after a copy does with its totals.
enum class Closing : uint32_t {
  kMark,     // Publishes them, and then the mark.
  kPublish,  // Only that. The late entries are still being copied.
  kCheck,    // Writes the mark if they equal those that were published.
};

struct SpanTable {
  Control* control;
  const Span* spans;
  Scan* totals;  // One for each span. Zero before a copy.
  uint32_t count;
};

}  // namespace relight
