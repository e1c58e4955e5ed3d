// What one rank's tensors are to its trainer, as the Python package or torch.hpp recorded it.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/reading/joined.h"

namespace relight {

struct StoredTensor {
  Reader* reader = nullptr;
  int index = 0;
  const JoinedTensor* joined = nullptr;  // If the places of its shards make up the whole.
  bool is_shard = false;
  bool of_optimizer = false;
  std::vector<size_t> order;  // The trainer's dimension for each stored one. Empty if the same.
  std::string odd_dtype;      // If not empty, the last dimension holds the parts of one element.
  // For a DTensor: its mesh as nested lists, and a placement for each of their levels. These join
  // the shards that an earlier release saved with no place.
  std::string mesh;
  std::vector<std::string> placements;

  const pb::Entry& entry() const {
    return joined != nullptr ? joined->entry : reader->state().entries(index);
  }
};

struct Catalog {
  bool from_python = false;
  std::map<std::string, StoredTensor> tensors;  // Without Relight's own.
  std::set<std::string> modules;                // The entries of each begin with its name and "/".
};

// The result points into both.
absl::StatusOr<Catalog> ReadCatalog(RankReaders& readers,
                                    const std::map<std::string, JoinedTensor>& joined);

}  // namespace relight
