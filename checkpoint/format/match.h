// Compares saved state with what a trainer tracks, before any of its memory is touched.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/state.pb.h"

namespace relight {

struct LoadPlan {
  // Indices into the two states' entries.
  struct Load {
    int saved;
    int tracked;
    bool resharded = false;  // They are different shards of one whole.
  };
  // In the tracked order. A tracked alias is left out if its target is loaded.
  std::vector<Load> loads;
  // In a partial load, a line for each difference.
  std::vector<std::string> left_out;
};

// Pairs entries by name. Blobs may differ in length, shards in their place, and either side may tie
// its entries differently. Any other difference, or another fingerprint, is an error with kind
// kMismatched that begins with `where` and names both sides; with `allow_partial` it goes into
// `left_out` instead.
absl::StatusOr<LoadPlan> MatchEntries(const pb::State& saved, const pb::State& tracked,
                                      std::string_view where, bool allow_partial);

}  // namespace relight
