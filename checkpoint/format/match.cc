#include "checkpoint/format/match.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/advice.h"
#include "base/error.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/format/shards.h"

namespace relight {
namespace {

enum class Fit : uint8_t { kNone, kSame, kResharded };

Fit FitOf(const pb::Entry& saved, int saved_ranks, const pb::Entry& tracked, int ranks) {
  if (saved.kind() != tracked.kind()) return Fit::kNone;
  if (saved.kind() == pb::Entry::BLOB) return Fit::kSame;
  const bool same_form =
      saved.dtype() == tracked.dtype() && absl::c_equal(saved.shape(), tracked.shape());
  // Between as many ranks, a shard may gain or lose its place.
  const bool may_lack_place = saved_ranks == ranks && saved.has_place() != tracked.has_place();
  if (same_form && may_lack_place) return Fit::kSame;
  if (!saved.has_place() && !tracked.has_place()) return same_form ? Fit::kSame : Fit::kNone;

  const std::optional<Shard> from = ShardOf(saved, saved_ranks);
  const std::optional<Shard> to = ShardOf(tracked, ranks);
  if (!from || !to || !from->IsOfSameWhole(*to)) return Fit::kNone;
  return from->box == to->box ? Fit::kSame : Fit::kResharded;
}

// Long fingerprints, such as a whole configuration, are shown from near their first difference.
std::string FingerprintDifference(std::string_view saved, std::string_view tracked) {
  const size_t same =
      std::mismatch(saved.begin(), saved.end(), tracked.begin(), tracked.end()).first -
      saved.begin();
  const size_t from = same > 100 ? same - 40 : 0;
  const auto shown = [from](std::string_view text) {
    return text.empty() ? "none" : Quoted(absl::StrCat(from > 0 ? "..." : "", text.substr(from)));
  };
  return absl::StrCat("the configuration fingerprint is ", shown(saved), " but the trainer's is ",
                      shown(tracked));
}

absl::Status DifferencesError(std::string_view where, const std::vector<std::string>& differences) {
  constexpr size_t kShown = 10;
  std::string message = absl::StrCat(where, ": ");
  for (size_t i = 0; i < std::min(kShown, differences.size()); ++i) {
    absl::StrAppend(&message, i > 0 ? "  " : "", differences[i], ".\n");
  }
  if (differences.size() > kShown) {
    absl::StrAppend(&message, "  And ", differences.size() - kShown, " more.\n");
  }
  return MismatchError(
      absl::StrCat(message,
                   "Use the original model and configuration or a new run directory, "
                   "or load what matches with ",
                   OptionAdvice("allow-partial"), "."));
}

}  // namespace

absl::StatusOr<LoadPlan> MatchEntries(const pb::State& saved, const pb::State& tracked,
                                      std::string_view where, bool allow_partial) {
  LoadPlan plan;
  if (saved.fingerprint() != tracked.fingerprint()) {
    plan.left_out.push_back(FingerprintDifference(saved.fingerprint(), tracked.fingerprint()));
  }

  absl::flat_hash_map<std::string_view, int> unpaired;
  for (int i = 0; i < saved.entries_size(); ++i) unpaired[saved.entries(i).name()] = i;
  absl::flat_hash_set<std::string_view> loaded;
  for (int i = 0; i < tracked.entries_size(); ++i) {
    const pb::Entry& entry = tracked.entries(i);
    const auto pair = unpaired.extract(entry.name());
    const Fit fit = pair.empty() ? Fit::kNone
                                 : FitOf(saved.entries(pair.mapped()), std::max(saved.ranks(), 1),
                                         entry, std::max(tracked.ranks(), 1));
    if (fit == Fit::kNone) {
      plan.left_out.push_back(
          absl::StrCat(Quoted(entry.name()), " is ",
                       pair.empty() ? "missing" : Describe(saved.entries(pair.mapped())),
                       " but the trainer tracks ", Describe(entry)));
    } else if (loaded.insert(entry.alias_of().empty() ? entry.name() : entry.alias_of()).second) {
      plan.loads.push_back({pair.mapped(), i, fit == Fit::kResharded});
    }
  }
  for (const pb::Entry& entry : saved.entries()) {
    if (unpaired.contains(entry.name())) {
      plan.left_out.push_back(absl::StrCat(Quoted(entry.name()), " is ", Describe(entry),
                                           " but the trainer does not track it"));
    }
  }

  if (!allow_partial && !plan.left_out.empty()) return DifferencesError(where, plan.left_out);
  return plan;
}

}  // namespace relight
