#include "checkpoint/format/match.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/advice.h"
#include "base/error.h"
#include "checkpoint/format/entries.h"

namespace relight {
namespace {

bool Fits(const pb::Entry& saved, const pb::Entry& tracked) {
  if (saved.kind() != tracked.kind()) return false;
  if (saved.kind() == pb::Entry::BLOB) return true;
  return saved.dtype() == tracked.dtype() &&
         std::equal(saved.shape().begin(), saved.shape().end(), tracked.shape().begin(),
                    tracked.shape().end());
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
    if (pair.empty() || !Fits(saved.entries(pair.mapped()), entry)) {
      plan.left_out.push_back(
          absl::StrCat(Quoted(entry.name()), " is ",
                       pair.empty() ? "missing" : Describe(saved.entries(pair.mapped())),
                       " but the trainer tracks ", Describe(entry)));
    } else if (loaded.insert(entry.alias_of().empty() ? entry.name() : entry.alias_of()).second) {
      plan.loads.push_back({pair.mapped(), i});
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
