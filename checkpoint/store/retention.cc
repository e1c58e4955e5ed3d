#include "checkpoint/store/retention.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/store/commit.h"
#include "checkpoint/store/frozen_sets.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/move.h"
#include "checkpoint/store/safe_writes.h"
#include "checkpoint/store/transfer.h"

namespace relight {
namespace {

constexpr int kDefaultKeepLast = 3;
// Spares, damaged copies and further revisions take up places among the newest names.
constexpr size_t kRecentBeyondKeepLast = 8;

// After this long, a file that was written to Drive is taken to have arrived.
constexpr absl::Duration kUploadTime = absl::Minutes(15);

// The whole steps that count and are not newer than the saved one.
std::vector<const Copy*> Eligible(const std::vector<Copy>& copies, const Retention& retention) {
  std::vector<const Copy*> eligible;
  for (const Copy& copy : copies) {
    if (copy.whole() && Counts(copy, retention.history) && !LeftEarly(copy) &&
        !Newer(copy.id, retention.saved)) {
      eligible.push_back(&copy);
    }
  }
  return eligible;
}

size_t KeepLast(const pb::Options& options) {
  return options.keep_last() > 0 ? options.keep_last() : kDefaultKeepLast;
}

// What earlier commands kept, as `newest` records it, and what this one keeps.
pb::Kept KeptBy(const pb::Options& options, const Copy* newest) {
  pb::Kept kept =
      newest != nullptr && newest->summary ? newest->summary->state().kept() : pb::Kept();
  if (options.keep_every() > 0) (*kept.mutable_multiples())[options.keep_every()] = INT64_MAX;
  return kept;
}

pb::Kept KeptBy(const Retention& retention, const std::vector<Copy>& copies) {
  const auto saved = absl::c_find_if(copies, [&](const Copy& copy) {
    return copy.whole() && SameState(copy.id, retention.saved);
  });
  return KeptBy(retention.options, saved != copies.end() ? &*saved : nullptr);
}

bool IsMilestone(const pb::Kept& kept, int64_t step) {
  return absl::c_any_of(kept.multiples(), [&](const auto& rule) {
    return rule.first > 0 && step % rule.first == 0 && step <= rule.second;
  });
}

bool IsMilestone(const pb::Kept& kept, const Copy& copy) {
  return !LeftEarly(copy) &&
         (IsMilestone(kept, copy.id.step()) ||
          (copy.summary && IsMilestone(copy.summary->state().kept(), copy.id.step())));
}

bool IsBest(const pb::Kept& kept, const pb::StateId& id) {
  return absl::c_any_of(kept.best(), [&](const auto& rule) { return SameState(rule.second, id); });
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

// Whether the run has since ended again, or got as far in whole steps.
bool IsOvertaken(const Copy& left_early, const std::vector<Copy>& copies,
                 const pb::History& history) {
  return absl::c_any_of(copies, [&](const Copy& other) {
    return other.whole() && Counts(other, history) && Newer(other.id, left_early.id) &&
           (other.id.step() >= left_early.id.step() || LeftEarly(other) ||
            other.summary->state().finished());
  });
}

bool WasLoadedPartly(const pb::History& history, const pb::StateId& id) {
  return absl::c_any_of(history.forks(), [&](const pb::Fork& fork) {
    return fork.partial() && fork.step() == id.step() && fork.lineage() > id.lineage();
  });
}

enum class Disposition { kStays, kSetAside, kDeleted };

// Of a copy that is not wanted.
Disposition DispositionOf(const Copy& copy, const pb::Kept& kept, const Retention& retention) {
  const pb::History& history = retention.history;
  const pb::State& state = copy.summary ? copy.summary->state() : pb::State::default_instance();
  const pb::Fork* fork = AbandonedBy(history, copy.id);
  const bool not_ours =
      Replaces(history, state.run_id()) || CheckpointName(copy.id) != copy.folder.name;
  const bool unreadable = !copy.whole() && !IsDamage(copy.problem);
  const bool is_unfinished = copy.folder.stage == Folder::kPartial && !copy.summary;
  const bool lost_milestone =
      IsMilestone(kept, copy) && !is_unfinished && (!copy.whole() || fork != nullptr);
  if (not_ours || unreadable || lost_milestone || !Newer(retention.saved, copy.id))
    return Disposition::kStays;

  if (!copy.whole()) return Disposition::kDeleted;
  if (WasLoadedPartly(history, copy.id)) return Disposition::kSetAside;
  if (fork == nullptr) {
    if (!state.has_kept()) return Disposition::kStays;  // Its release did not record what keeps it.
    const bool is_anothers_result =
        state.finished() && !absl::c_linear_search(kept.continued_ends(), state.taken_unix_ms());
    return is_anothers_result ? Disposition::kSetAside : Disposition::kDeleted;
  }
  const bool matters = !state.left_early() &&
                       (state.finished() || !state.has_kept() || IsBest(state.kept(), copy.id));
  return matters || copy.id.step() > fork->discards_through() ? Disposition::kSetAside
                                                              : Disposition::kDeleted;
}

// Moves a checkpoint into a folder of set-aside/, which gets its frozen set too and so works as a
// run directory.
absl::Status SetCopyAside(FileSystem& fs, const std::string& root, const Copy& copy) {
  if (copy.folder.is_link) return absl::OkStatus();
  const pb::State& state = copy.summary->state();
  const std::string aside = JoinPath(JoinPath(root, kSetAsideSubdir),
                                     absl::StrCat(RunTag(state.run_id()), "-l", copy.id.lineage()));
  RETURN_IF_ERROR(EnsureDirsBelow(fs, root, aside));
  const Transferred frozen = TransferFrozen(fs, FrozenIdsOf(*copy.summary), root, aside);
  if (!frozen.original_is_damaged) RETURN_IF_ERROR(frozen.status);

  const std::string subdir = JoinPath(aside, kCheckpointsSubdir);
  for (const std::string& folder : std::set{copy.folder.path, ParentOf(copy.tensor_path)}) {
    if (absl::IsNotFound(fs.Stat(folder).status())) continue;  // It went with a twin.
    ASSIGN_OR_RETURN(const std::string to, UnusedPath(fs, subdir, copy.folder.name, ""));
    RETURN_IF_ERROR(MoveDurably(fs, aside, folder, to));
  }
  return absl::OkStatus();
}

}  // namespace

std::function<bool(const Folder&)> SettledAmong(FileSystem& fs, const std::vector<Folder>& named,
                                                const pb::Options& options,
                                                const pb::History& history) {
  std::vector<int64_t> steps;
  for (const Folder& folder : named) {
    if (!IsAbandoned(history, *folder.id)) steps.push_back(folder.id->step());
  }
  const size_t recent = KeepLast(options) + kRecentBeyondKeepLast;
  if (steps.size() <= recent) return [](const Folder&) { return false; };
  const auto edge = steps.begin() + static_cast<ptrdiff_t>(recent);
  std::nth_element(steps.begin(), edge, steps.end(), std::greater());
  const std::optional<Copy> newest = NewestCopy(fs, named, history);
  return [history, before = *edge,
          kept = KeptBy(options, newest ? &*newest : nullptr)](const Folder& folder) {
    const pb::StateId& id = *folder.id;
    return folder.stage == Folder::kPublished && id.step() < before &&
           IsMilestone(kept, id.step()) && !IsBest(kept, id);
  };
}

std::vector<bool> Wanted(const std::vector<Copy>& copies, const Retention& retention) {
  const pb::Options& options = retention.options;
  const size_t keep_last = std::max<size_t>(KeepLast(options), retention.with_spares ? 2 : 1);
  const pb::Kept kept = KeptBy(retention, copies);
  const std::vector<const Copy*> eligible = Eligible(copies, retention);
  std::set<std::string> names;
  std::set<int64_t> steps;
  for (const Copy* copy : eligible) {
    const bool superseded = !steps.insert(copy->id.step()).second;
    if (!superseded && (steps.size() <= keep_last || IsMilestone(kept, *copy))) {
      names.insert(CheckpointName(copy->id));
    }
  }
  if (const Copy* best = Best(eligible, options.keep_best()))
    names.insert(CheckpointName(best->id));

  for (const Copy& copy : copies) {
    const bool is_result = LeftEarly(copy) && !IsOvertaken(copy, copies, retention.history);
    if (is_result || IsBest(kept, copy.id)) names.insert(CheckpointName(copy.id));
  }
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
  const pb::Kept rules = KeptBy(retention, copies);
  absl::Status status;
  std::vector<bool> stays(copies.size());
  for (size_t i = 0; i < copies.size(); ++i) {
    const Copy& copy = copies[i];
    const Disposition disposition =
        kept[i] ? Disposition::kStays : DispositionOf(copy, rules, retention);
    kept[i] = disposition != Disposition::kDeleted;
    if (disposition == Disposition::kSetAside) status.Update(SetCopyAside(fs, root, copy));
    stays[i] = disposition == Disposition::kStays || copy.folder.is_link;
  }
  RETURN_IF_ERROR(RemoveCopies(fs, copies, kept));
  RETURN_IF_ERROR(Sweep(fs, root, kCheckpointsSubdir, retention.saved));
  RETURN_IF_ERROR(status);
  if (retention.keeps_frozen_sets) return absl::OkStatus();
  return RemoveUnusedFrozenSets(fs, root, copies, stays, retention.saved);
}

absl::Status DeleteUnlessKept(FileSystem& fs, const std::string& root, const std::string& run_id) {
  const auto is_ours = [&](const Copy& copy) {
    return copy.summary && copy.summary->state().run_id() == run_id &&
           CheckpointName(copy.id) == copy.folder.name;
  };
  ASSIGN_OR_RETURN(const std::vector<Copy> copies, Survey(fs, root, kCheckpointsSubdir));
  const auto newest = absl::c_find_if(copies, is_ours);
  const pb::Kept rules = KeptBy(pb::Options(), newest != copies.end() ? &*newest : nullptr);
  std::vector<bool> kept;
  kept.reserve(copies.size());
  for (const Copy& copy : copies)
    kept.push_back(!is_ours(copy) || IsMilestone(rules, copy) || IsBest(rules, copy.id));
  RETURN_IF_ERROR(RemoveCopies(fs, copies, kept));
  // One that was kept by hand, under another name, needs its frozen set too.
  ASSIGN_OR_RETURN(const auto left, ListIfPresent(fs, JoinPath(root, kCheckpointsSubdir)));
  if (!left.empty() || absl::c_linear_search(kept, true)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<Copy> sets, Survey(fs, root, kFrozenSubdir));
  return RemoveCopies(fs, sets, std::vector<bool>(sets.size(), false));
}

absl::Status SetStateAside(FileSystem& fs, const std::string& root, const std::vector<Copy>& copies,
                           const pb::StateId& id, const pb::History& history) {
  for (const Copy& copy : copies) {
    if (copy.whole() && Counts(copy, history) && SameState(copy.id, id))
      RETURN_IF_ERROR(SetCopyAside(fs, root, copy));
  }
  return absl::OkStatus();
}

}  // namespace relight
