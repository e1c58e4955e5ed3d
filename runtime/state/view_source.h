#pragma once

#include <cstdint>

#include "checkpoint/format/source.h"
#include "runtime/cuda/gpu.h"
#include "runtime/state/view.h"

namespace relight {

// Feeds a checkpoint from a view, on any thread. A checkpoint's own checksums would vouch for
// whatever it was given, so this checks each entry against its region's sum on the way: DataLoss.
class ViewSource final : public Source {
 public:
  // `gpu` may be null if no region is on one.
  ViewSource(const StateView& view, Gpu* gpu) : view_(view), gpu_(gpu) {}

  absl::Status Read(int entry, uint64_t offset, absl::Span<char> into) override;

  bool found_damage() const { return found_damage_; }

 private:
  const StateView& view_;
  Gpu* gpu_;
  uint64_t sum_ = 0;
  bool found_damage_ = false;
};

// "'weights' does not match its checksum"
absl::Status ChecksumError(const pb::Entry& entry);

}  // namespace relight
