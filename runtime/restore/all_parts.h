// A checkpoint's parts, for a rank whose shards lie otherwise than those that were saved.
#pragma once

#include <string_view>
#include <vector>

#include "checkpoint/format/shards.h"
#include "checkpoint/store/store.h"
#include "runtime/cuda/gpu.h"
#include "runtime/ranks/group.h"
#include "runtime/state/view.h"

namespace relight {

// Holds one part open at a time, with its frozen sets. Errors are as SavedState's. For one thread.
class AllParts {
 public:
  struct Target {
    std::string_view name;
    Assembly assembly;
    Region to;
  };

  // `whole` is the checkpoint's manifest.
  AllParts(Store& store, Candidate candidate, const pb::Manifest& whole, const Group& group);

  // The ranks' shares add up to every entry of every part. Where tensors are split by rows, a
  // rank's share is about what it will load.
  absl::Status VerifyShare();

  // Reads and verifies only the chunks that hold the targets' elements. kMismatched if the parts
  // lack some of those.
  absl::Status Load(std::vector<Target> targets, Gpu* gpu);

 private:
  absl::StatusOr<Checkpoint> Open(int part);
  int FirstPartOfShare() const;

  Store& store_;
  const Candidate candidate_;
  const Group& group_;
  pb::Manifest whole_;  // Only its list of parts.
  const int parts_;
};

}  // namespace relight
