// Moves and checks bytes wherever they are, and waits for it. `gpu` may be null if no region is on
// one. The trainer's streams must have finished with the regions.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/snapshot/word_sum.h"
#include "runtime/cuda/gpu.h"
#include "runtime/state/view.h"

namespace relight {

struct Move {
  Region from;
  Region to;  // Of the same size. With no data, `from` is only scanned.
};

// Gives a scan of each move's bytes as they arrived, by the mask of `from`.
absl::StatusOr<std::vector<Scan>> CopyAndScan(Gpu* gpu, const std::vector<Move>& moves);

// By entry.
absl::StatusOr<std::vector<Scan>> ScanView(Gpu* gpu, const StateView& view);

// "'weights' does not match its checksum"
absl::Status ChecksumError(const pb::Entry& entry);

// One number for an entry whose bytes have this sum.
uint64_t DigestOf(const pb::Entry& entry, uint64_t sum);

// One number for the entries of `view` and their bytes, whatever their order, place or ties. The
// digests of two views add up to that of both.
absl::StatusOr<uint64_t> DigestOf(Gpu* gpu, const StateView& view);

}  // namespace relight
