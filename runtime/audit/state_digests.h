// A digest for each entry of a state, to compare the runs of a step.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "runtime/cuda/gpu.h"
#include "runtime/state/tracked_state.h"

namespace relight {

struct NamedDigest {
  std::string name;
  uint64_t digest;
  bool is_tensor;
};
using NamedDigests = std::vector<NamedDigest>;

// In the order of tracking, with the frozen entries last. Call it after Gather, with idle streams.
absl::StatusOr<NamedDigests> DigestEntries(TrackedState& tracked, Gpu* gpu);

pb::Recheck::Result ResultOf(const NamedDigests& digests);
// Leaves out the entries' own digests if a message could not hold them.
void FitIntoMessage(pb::Recheck::Result& result);
bool AreEqual(const pb::Recheck::Result& a, const pb::Recheck::Result& b);
// Whether each entry of `whole` is as in `a` or as in `b`.
bool IsMadeOf(const pb::Recheck::Result& whole, const pb::Recheck::Result& a,
              const pb::Recheck::Result& b);

// "'weights' and 2 more": the entries of `digests` that `other` lacks.
std::string Differences(const NamedDigests& digests, const pb::Recheck::Result& other);
bool TensorsDiffer(const NamedDigests& digests, const pb::Recheck::Result& other);

}  // namespace relight
