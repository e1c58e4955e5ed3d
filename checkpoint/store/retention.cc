#include "checkpoint/store/retention.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/time/clock.h"
#include "checkpoint/format/record.h"
#include "checkpoint/store/commit.h"
#include "checkpoint/store/lineage.h"

namespace relight {
namespace {

constexpr int kDefaultKeepLast = 3;
// After this long, a file that was written to Drive is taken to have arrived.
constexpr absl::Duration kUploadTime = absl::Minutes(15);

// The whole copies that count and are not newer than the saved one.
std::vector<const Copy*> Eligible(const std::vector<Copy>& copies, const Retention& retention) {
  std::vector<const Copy*> eligible;
  for (const Copy& copy : copies) {
    if (copy.whole() && Counts(copy, retention.history) && !Newer(copy.id, retention.saved)) {
      eligible.push_back(&copy);
    }
  }
  return eligible;
}

bool IsMilestone(const Copy& copy, const pb::Options& options) {
  return options.keep_every() > 0 && copy.id.step() % options.keep_every() == 0;
}

// Of equals, the oldest. Null if none has the metric.
const Copy* Best(const std::vector<const Copy*>& copies, const std::string& keep_best) {
  const size_t colon = keep_best.rfind(':');
  if (colon == std::string::npos) return nullptr;
  const std::string name = keep_best.substr(0, colon);
  const double sign = keep_best.substr(colon + 1) == "max" ? -1 : 1;
  const Copy* best = nullptr;
  double least = HUGE_VAL;
  for (const Copy* copy : copies) {
    const auto& metrics = copy->summary->state().metrics();
    const auto metric = metrics.find(name);
    if (metric != metrics.end() && sign * metric->second <= least) {
      least = sign * metric->second;
      best = copy;
    }
  }
  return best;
}

// A deletion can reach Drive long before the upload that made it safe. So the newest copy that has
// had time to arrive stays, and so does the one that will next take its place.
std::vector<const Copy*> Fallbacks(const std::vector<const Copy*>& copies) {
  const int64_t arrived_by = absl::ToUnixMillis(absl::Now() - kUploadTime);
  const auto arrived = std::find_if(copies.begin(), copies.end(), [&](const Copy* copy) {
    return copy->modified_unix_ms <= arrived_by;
  });
  return {arrived == copies.begin() ? arrived : arrived - 1,
          arrived == copies.end() ? arrived : arrived + 1};
}

// What is not ours to judge, cannot be judged now, or was promised for good.
bool MustStay(const Copy& copy, const Retention& retention) {
  const bool of_another_run =
      copy.summary && Replaces(retention.history, copy.summary->state().run_id());
  const bool renamed = CheckpointName(copy.id) != copy.folder.name;
  const bool unreadable = !copy.whole() && !IsDamage(copy.problem);
  const bool lost_milestone = IsMilestone(copy, retention.options) &&
                              (!copy.whole() || IsAbandoned(retention.history, copy.id));
  return of_another_run || renamed || unreadable || lost_milestone ||
         !Newer(retention.saved, copy.id);
}

// A set that is newer than the saved checkpoint's may belong to a state that is still in memory.
absl::Status RemoveUnusedFrozenSets(FileSystem& fs, const std::string& root,
                                    const std::set<uint64_t>& used, uint64_t current) {
  ASSIGN_OR_RETURN(const std::vector<Copy> sets, Survey(fs, root, kFrozenShelf));
  const auto newest = std::find_if(sets.begin(), sets.end(), [&](const Copy& set) {
    return set.whole() && set.folder.name == FrozenName(current);
  });
  if (newest == sets.end()) return absl::OkStatus();
  std::vector<bool> kept;
  kept.reserve(sets.size());
  for (const Copy& set : sets) {
    kept.push_back(!set.summary || used.count(*ParseFrozenName(set.folder.name)) != 0 ||
                   set.summary->written_unix_ms() >= newest->summary->written_unix_ms());
  }
  return RemoveCopies(fs, sets, kept);
}

}  // namespace

std::vector<bool> Wanted(const std::vector<Copy>& copies, const Retention& retention) {
  const pb::Options& options = retention.options;
  const size_t keep_last =
      std::max(options.keep_last() > 0 ? options.keep_last() : kDefaultKeepLast,
               retention.with_spares ? 2 : 1);
  const std::vector<const Copy*> eligible = Eligible(copies, retention);
  std::set<std::string> names;
  std::set<int64_t> steps;
  for (const Copy* copy : eligible) {
    const bool superseded = !steps.insert(copy->id.step()).second;
    if (!superseded && (steps.size() <= keep_last || IsMilestone(*copy, options))) {
      names.insert(CheckpointName(copy->id));
    }
  }
  if (const Copy* best = Best(eligible, options.keep_best()))
    names.insert(CheckpointName(best->id));

  std::vector<bool> wanted;
  wanted.reserve(copies.size());
  for (const Copy& copy : copies) wanted.push_back(names.count(CheckpointName(copy.id)) != 0);
  return wanted;
}

absl::Status ApplyRetention(FileSystem& fs, const std::string& root,
                            const std::vector<Copy>& copies, const Retention& retention) {
  std::vector<bool> kept = Wanted(copies, retention);
  if (retention.with_spares) {
    for (const Copy* copy : Fallbacks(Eligible(copies, retention)))
      kept[copy - copies.data()] = true;
  }
  std::set<uint64_t> frozen_in_use;
  uint64_t current_frozen = 0;
  bool all_known = true;
  for (size_t i = 0; i < copies.size(); ++i) {
    const Copy& copy = copies[i];
    kept[i] = kept[i] || MustStay(copy, retention);
    if (!kept[i]) continue;
    all_known = all_known && copy.summary;
    if (!copy.summary) continue;
    frozen_in_use.insert(copy.summary->state().frozen_id());
    if (SameState(copy.id, retention.saved)) current_frozen = copy.summary->state().frozen_id();
  }

  RETURN_IF_ERROR(RemoveCopies(fs, copies, kept));
  RETURN_IF_ERROR(Sweep(fs, root, kCheckpointShelf));
  if (!all_known || current_frozen == 0) return absl::OkStatus();
  return RemoveUnusedFrozenSets(fs, root, frozen_in_use, current_frozen);
}

}  // namespace relight
