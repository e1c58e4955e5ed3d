// A checkpoint for a program that only wants its contents.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/reading/joined.h"
#include "relight/relight.h"

namespace relight {

// It has rank 0's entries, and each tensor whose shards make up a whole. Not thread-safe.
class ReadOnlyCheckpoint {
 public:
  static absl::StatusOr<ReadOnlyCheckpoint> Open(const std::string& path);

  int64_t step() const { return ranks_[0][0].state().id().step(); }
  // By name.
  const std::vector<const pb::Entry*>& entries() const { return entries_; }
  // See relight_checkpoint_read.
  absl::Status Read(const relight_tensor& into);

 private:
  struct Stored {
    Reader* reader;
    int index;

    const pb::Entry& entry() const { return reader->state().entries(index); }
  };

  absl::Status ReadToHost(const pb::Entry& wanted, char* into);
  absl::Status CheckRanksAgree(const pb::Entry& entry, std::string_view bytes);

  std::vector<RankReaders> ranks_;
  // These point into `ranks_`.
  std::vector<std::map<std::string, Stored>> stored_;  // By rank.
  std::map<std::string, JoinedTensor> joined_;
  std::vector<const pb::Entry*> entries_;
};

}  // namespace relight
