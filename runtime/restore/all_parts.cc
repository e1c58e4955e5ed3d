#include "runtime/restore/all_parts.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/format/manifest.h"
#include "runtime/restore/saved_state.h"

namespace relight {
namespace {

using Pending = absl::flat_hash_map<std::string_view, AllParts::Target*>;

absl::Status LoadWhatItHas(Reader& reader, int ranks, Pending& pending, Gpu* gpu) {
  const auto& entries = reader.state().entries();
  Stretches stretches;
  std::vector<const Region*> places(entries.size());
  for (int i = 0; i < entries.size(); ++i) {
    const auto found = pending.find(entries[i].name());
    if (found == pending.end()) continue;
    const std::optional<Shard> shard = ShardOf(entries[i], ranks);
    if (!shard) continue;
    AllParts::Target& target = *found->second;
    if (std::vector<Stretch> taken = target.assembly.Take(*shard); !taken.empty()) {
      stretches[i] = std::move(taken);
      places[i] = &target.to;
    }
    if (target.assembly.complete()) pending.erase(found);
  }
  if (stretches.empty()) return absl::OkStatus();
  return ReadInto(places, gpu, [&](Sink sink, Staging& staging) {
    return ReadStretches(reader, stretches, sink, staging);
  });
}

}  // namespace

AllParts::AllParts(Store& store, Candidate candidate, const pb::Manifest& whole, const Group& group)
    : store_(store),
      candidate_(std::move(candidate)),
      group_(group),
      parts_(whole.parts_size() + 1) {
  *whole_.mutable_parts() = whole.parts();
}

absl::StatusOr<Checkpoint> AllParts::Open(int part) {
  return part == 0 ? store_.Open(candidate_) : store_.OpenRank(candidate_, whole_, part);
}

int AllParts::FirstPartOfShare() const {
  return static_cast<int>(int64_t{group_.rank()} * parts_ / group_.size());
}

absl::Status AllParts::VerifyShare() {
  const int64_t rank = group_.rank();
  const int64_t ranks = group_.size();
  for (int part = FirstPartOfShare(); part * ranks < (rank + 1) * parts_; ++part) {
    ASSIGN_OR_RETURN(Checkpoint opened, Open(part));
    for (Reader* reader : opened.readers()) {
      const auto& entries = reader->state().entries();
      std::vector<int> holders;
      for (int i = 0; i < entries.size(); ++i) {
        if (entries[i].alias_of().empty()) holders.push_back(i);
      }
      // As if the parts' entries of one name lay end to end, and the ranks split them evenly.
      const auto is_ours = [&](int entry, uint64_t offset) {
        const auto chunks = static_cast<int64_t>(ChunkCount(ByteSize(entries[entry])));
        const int64_t before = part * chunks + static_cast<int64_t>(offset / kChunkBytes);
        return before * ranks / (parts_ * chunks) == rank;
      };
      const auto discard = [](int, uint64_t, std::string_view) { return absl::OkStatus(); };
      Staging staging;
      RETURN_IF_ERROR(reader->ReadSome(holders, is_ours, discard, staging));
    }
  }
  return absl::OkStatus();
}

absl::Status AllParts::Load(std::vector<Target> targets, Gpu* gpu) {
  Pending pending;
  for (Target& target : targets) {
    if (!target.assembly.complete()) pending[target.name] = &target;
  }
  // The nearest parts most likely have it all, and the rest then stay closed.
  std::vector<int> order(parts_);
  absl::c_iota(order, 0);
  absl::c_stable_sort(order, [first = FirstPartOfShare()](int a, int b) {
    return std::abs(a - first) < std::abs(b - first);
  });
  for (auto part = order.begin(); part != order.end() && !pending.empty(); ++part) {
    ASSIGN_OR_RETURN(Checkpoint opened, Open(*part));
    for (Reader* reader : opened.readers()) {
      RETURN_IF_ERROR(LoadWhatItHas(*reader, parts_, pending, gpu));
    }
  }
  for (const Target& target : targets) {
    if (target.assembly.complete()) continue;
    return MismatchError(absl::StrCat(
        candidate_.path, ": the saved shards of ", Quoted(target.name), " lack elements that rank ",
        group_.rank(), " tracks now. Shard it as before, with the same number of ranks."));
  }
  return absl::OkStatus();
}

}  // namespace relight
