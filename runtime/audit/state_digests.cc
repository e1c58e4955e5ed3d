#include "runtime/audit/state_digests.h"

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "runtime/state/transfer.h"

namespace relight {

absl::StatusOr<NamedDigests> DigestEntries(TrackedState& tracked, Gpu* gpu) {
  NamedDigests digests;
  for (const StateView* view : {&tracked.changing(), &tracked.frozen()}) {
    if (view->size() == 0) continue;
    ASSIGN_OR_RETURN(const std::vector<Scan> scans, ScanView(gpu, *view));
    for (int i = 0; i < view->size(); ++i) {
      const pb::Entry& entry = view->state.entries(i);
      digests.push_back(
          {entry.name(), DigestOf(entry, scans[i].sum), entry.kind() == pb::Entry::TENSOR});
    }
  }
  return digests;
}

pb::Recheck::Result ResultOf(const NamedDigests& digests) {
  pb::Recheck::Result result;
  for (const auto& [name, digest, is_tensor] : digests) {
    result.set_total(result.total() + digest);
    result.add_digests(digest);
  }
  return result;
}

void FitIntoMessage(pb::Recheck::Result& result) {
  constexpr int kMostDigests = 4096;
  if (result.digests_size() > kMostDigests) result.clear_digests();
}

bool AreEqual(const pb::Recheck::Result& a, const pb::Recheck::Result& b) {
  return a.total() == b.total();
}

bool IsMadeOf(const pb::Recheck::Result& whole, const pb::Recheck::Result& a,
              const pb::Recheck::Result& b) {
  absl::flat_hash_set<uint64_t> known(a.digests().begin(), a.digests().end());
  known.insert(b.digests().begin(), b.digests().end());
  return absl::c_all_of(whole.digests(), [&](uint64_t digest) { return known.contains(digest); });
}

std::string Differences(const NamedDigests& digests, const pb::Recheck::Result& other) {
  const absl::flat_hash_set<uint64_t> known(other.digests().begin(), other.digests().end());
  std::vector<std::string_view> names;
  for (const auto& [name, digest, is_tensor] : digests) {
    if (!known.contains(digest)) names.push_back(name);
  }
  if (known.empty() || names.empty()) return "the tracked state";
  return absl::StrCat(Quoted(names[0]),
                      names.size() > 1 ? absl::StrCat(" and ", names.size() - 1, " more") : "");
}

bool TensorsDiffer(const NamedDigests& digests, const pb::Recheck::Result& other) {
  const absl::flat_hash_set<uint64_t> known(other.digests().begin(), other.digests().end());
  return absl::c_any_of(digests, [&](const NamedDigest& one) {
    return one.is_tensor && !known.contains(one.digest);
  });
}

}  // namespace relight
