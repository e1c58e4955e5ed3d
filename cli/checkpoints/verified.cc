#include "cli/checkpoints/verified.h"

#include <utility>

#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/store/parts.h"
#include "cli/checkpoints/target.h"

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

}  // namespace

absl::StatusOr<std::vector<RankReaders>> OpenNewestVerified(const std::string& path) {
  ASSIGN_OR_RETURN(const Target target, FindTarget(path));
  absl::Status problem;
  for (const Candidate& candidate : target.candidates) {
    if (!problem.ok()) Say("passed over: ", problem.message());
    auto ranks = OpenRanks(target, candidate);
    if (ranks.ok()) return ranks;
    problem = ranks.status();
    if (absl::IsUnavailable(problem)) break;  // It may be whole, so an older one is no answer.
  }
  return problem;
}

bool IsShard(const RankReaders& rank, const pb::Entry& entry) {
  return rank[0].state().ranks() > 1 && entry.kind() == pb::Entry::TENSOR &&
         entry.sharing() == pb::Entry::SHARD;
}

}  // namespace relight
