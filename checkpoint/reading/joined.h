// Whole tensors, from the shards that say where they lie.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/format/shards.h"
#include "checkpoint/reading/verified.h"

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
  // `into` must have room for `wanted`, which is a shard of this whole.
  absl::Status Read(const Shard& wanted, char* into) const;
};

// By name, the tensors whose shards leave no gap. The result points into `ranks`.
std::map<std::string, JoinedTensor> JoinShards(std::vector<RankReaders>& ranks);

}  // namespace relight
