// Whole tensors, from the shards that say where they lie.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/format/shards.h"
#include "cli/checkpoints/verified.h"

namespace relight {

struct JoinedTensor {
  struct Piece {
    Reader* reader;
    int index;
    Shard shard;
  };

  pb::Entry entry;  // As if one rank had it all.
  std::vector<Piece> pieces;

  absl::StatusOr<std::string> Read() const;
};

// By name, the tensors whose shards leave no gap. The result points into `ranks`.
std::map<std::string, JoinedTensor> JoinShards(std::vector<RankReaders>& ranks);

}  // namespace relight
