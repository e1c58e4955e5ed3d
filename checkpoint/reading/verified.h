// The newest whole checkpoint at a path, opened to read its contents.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/format/reader.h"

namespace relight {

// One rank's entries, and then its frozen ones if it has any.
using RankReaders = std::vector<Reader>;

// By rank. The ranks from 1 up are there only if rank 0 has a shard. Every byte has been checked,
// and a line has said which newer checkpoints were passed over.
absl::StatusOr<std::vector<RankReaders>> OpenNewestVerified(const std::string& path);

// Whether the entry may be only one rank's piece of something.
bool IsShard(const RankReaders& rank, const pb::Entry& entry);

}  // namespace relight
