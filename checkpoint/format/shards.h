// Where shards lie in their whole tensor, and which of their bytes make up another shard of it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "checkpoint/format/reader.h"
#include "proto/state.pb.h"

namespace relight {

// The elements of a tensor from `begin` up to `end` in each dimension.
struct Box {
  std::vector<uint64_t> begin;
  std::vector<uint64_t> end;

  bool operator==(const Box& other) const { return begin == other.begin && end == other.end; }
};

// What an entry holds of a tensor.
struct Shard {
  pb::DType dtype;
  std::vector<uint64_t> whole_shape;
  Box box;

  bool IsOfSameWhole(const Shard& other) const {
    return dtype == other.dtype && whole_shape == other.whole_shape;
  }
};

// For an entry of a job with so many ranks. A tensor with no place is the whole if it is replicated
// or a lone process's. Of any other, nothing is known.
std::optional<Shard> ShardOf(const pb::Entry& entry, int ranks);

// Bytes that are contiguous both in the entry that has them and in the one that gets them.
struct Stretch {
  uint64_t from;
  uint64_t to;
  uint64_t bytes;
};

// Puts one shard together from others, which may overlap. No I/O.
class Assembly {
 public:
  explicit Assembly(Shard wanted);

  // What `other` has of the elements that are still missing, by rising `from`. They then count as
  // found. A shard of another whole has none.
  std::vector<Stretch> Take(const Shard& other);
  bool complete() const { return missing_.empty(); }

 private:
  Shard wanted_;
  std::vector<Box> missing_;
};

// By the number of a reader's entry: what Take gave for it.
using Stretches = std::map<int, std::vector<Stretch>>;

// Reads and verifies only the chunks that the stretches touch. The sink gets their bytes, with
// offsets that count as `to` does.
absl::Status ReadStretches(Reader& reader, const Stretches& stretches, Sink sink, Staging& staging);

}  // namespace relight
