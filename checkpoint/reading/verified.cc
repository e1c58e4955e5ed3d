#include "checkpoint/reading/verified.h"

#include <utility>

#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/reading/target.h"
#include "checkpoint/store/parts.h"

namespace relight {
namespace {

absl::StatusOr<RankReaders> Verified(const Target& target, const Candidate& candidate,
                                     Reader reader) {
  ASSIGN_OR_RETURN(RankReaders readers, OpenFrozenOf(target, candidate, reader.state()));
  readers.insert(readers.begin(), std::move(reader));
  for (Reader& one : readers) RETURN_IF_ERROR(one.Verify());
  return readers;
}

bool HasShards(const RankReaders& rank) {
  for (const Reader& reader : rank) {
    for (const pb::Entry& entry : reader.state().entries()) {
      if (IsShard(rank, entry)) return true;
    }
  }
  return false;
}

absl::StatusOr<std::vector<RankReaders>> OpenRanks(const Target& target,
                                                   const Candidate& candidate) {
  FileSystem& fs = RealFileSystem();
  std::vector<RankReaders> ranks;
  ASSIGN_OR_RETURN(Reader first, Reader::Open(fs, candidate.manifest_path, candidate.tensor_path));
  ASSIGN_OR_RETURN(ranks.emplace_back(), Verified(target, candidate, std::move(first)));
  const int count = HasShards(ranks[0]) ? ranks[0][0].state().ranks() : 1;
  for (int rank = 1; rank < count; ++rank) {
    ASSIGN_OR_RETURN(OpenedPart part, OpenPart(fs, candidate.path, ranks[0][0].manifest(), rank));
    ASSIGN_OR_RETURN(ranks.emplace_back(), Verified(target, candidate, std::move(part.reader)));
  }
  return ranks;
}

// A run that trains may have pruned what was listed.
bool HasMovedOn(const std::string& path, const Target& listed) {
  const absl::StatusOr<Target> now = FindTarget(path);
  return now.ok() && now->candidates[0].path != listed.candidates[0].path;
}

}  // namespace

absl::StatusOr<std::vector<RankReaders>> OpenNewestVerified(const std::string& path) {
  constexpr int kMostListings = 20;
  for (int listings = 1;; ++listings) {
    ASSIGN_OR_RETURN(const Target target, FindTarget(path));
    auto ranks = OpenRanks(target, target.candidates[0]);
    if (!ranks.ok() && listings < kMostListings && HasMovedOn(path, target)) continue;
    for (size_t next = 1; !ranks.ok() && next < target.candidates.size(); ++next) {
      // It may be whole, so an older one is no answer.
      if (absl::IsUnavailable(ranks.status())) break;
      Say("passed over: ", ranks.status().message());
      ranks = OpenRanks(target, target.candidates[next]);
    }
    return ranks;
  }
}

bool IsShard(const RankReaders& rank, const pb::Entry& entry) {
  return rank[0].state().ranks() > 1 && entry.kind() == pb::Entry::TENSOR &&
         entry.sharing() == pb::Entry::SHARD;
}

}  // namespace relight
