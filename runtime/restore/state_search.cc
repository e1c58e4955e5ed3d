#include "runtime/restore/state_search.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/advice.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"

namespace relight {
namespace {

// Damage that leads to a fault has often been there for a few steps.
constexpr int64_t kWellBeforeNs = 1'000'000'000;

// First the newest that is well before the suspect state, then the oldest of the rest.
void PutOlderFirst(int64_t older_than, std::vector<RestoreCandidate>& newest_first) {
  int64_t suspect_ns = 0;
  for (const RestoreCandidate& one : newest_first) {
    if (one.id.step() <= older_than) suspect_ns = std::max(suspect_ns, one.taken_ns);
  }
  const auto rest = absl::c_stable_partition(newest_first, [&](const RestoreCandidate& one) {
    return one.id.step() < older_than &&
           (!one.is_snapshot() || one.taken_ns <= suspect_ns - kWellBeforeNs);
  });
  std::stable_sort(rest, newest_first.end(),
                   [](const auto& a, const auto& b) { return a.id.step() < b.id.step(); });
}

}  // namespace

StateSearch::StateSearch(std::string dir, const pb::ToWorker::Plan& plan,
                         const std::vector<RestoreCandidate>& snapshots,
                         std::function<absl::StatusOr<Listing>()> list)
    : dir_(std::move(dir)), plan_(plan), list_(std::move(list)) {
  for (const RestoreCandidate& snapshot : snapshots) Add(snapshot);
}

void StateSearch::Add(const RestoreCandidate& candidate) {
  if (!plan_.has_resume_step() || candidate.id.step() == plan_.resume_step()) {
    untried_.push_back(candidate);
  }
}

absl::Status StateSearch::Find(absl::FunctionRef<absl::Status(const RestoreCandidate&)> attempt) {
  while (true) {
    if (!chosen_) {
      // The usual recovery does not touch the disk, which may be slow or far away.
      const bool is_usual = !untried_.empty() && passed_over_.empty() && !plan_.has_older_than() &&
                            !plan_.has_resume_step();
      if (!listing_ && !is_usual) RETURN_IF_ERROR(List());
      RETURN_IF_ERROR(CheckNoneIsUnread(untried_.empty() ? nullptr : &untried_.front()));
      if (untried_.empty()) return MayStartAnew();
      chosen_ = std::move(untried_.front());
      untried_.erase(untried_.begin());
    }
    absl::Status status = attempt(*chosen_);
    if (!ConcernsOneCopy(status)) return status;
    if (!ListAgainIfPruned(status)) PassOver(status);
  }
}

absl::Status StateSearch::FindCopy(
    const pb::StateId& id,
    absl::FunctionRef<absl::StatusOr<bool>(const RestoreCandidate&)> attempt) {
  for (auto copy = untried_.begin(); copy != untried_.end();) {
    const absl::StatusOr<bool> taken = SameState(copy->id, id) ? attempt(*copy) : false;
    if (taken.ok() && !*taken) {
      ++copy;
      continue;
    }
    chosen_ = *copy;
    if (taken.ok()) unread_.reset();
    if (!ConcernsOneCopy(taken.status())) return taken.status();
    PassOver(taken.status());
    copy = untried_.erase(copy);
  }
  return CheckNoneIsUnread(nullptr);
}

absl::Status StateSearch::ListOnce() {
  absl::Status listed = List();
  list_ = nullptr;
  return listed;
}

absl::Status StateSearch::List() {
  absl::StatusOr<Listing> listing = plan_.starts_over() ? Listing() : list_();
  if (!listing.ok()) return Escalate(listing.status(), ErrorKind::kStorage);
  TakeCheckpoints(*std::move(listing));
  return absl::OkStatus();
}

void StateSearch::TakeCheckpoints(Listing listing) {
  std::vector<Candidate>& found = listing_.emplace(std::move(listing)).candidates;
  const auto not_whole =
      absl::c_stable_partition(found, [](const Candidate& one) { return !one.left_early; });
  if (not_whole != found.end()) left_early_ = not_whole->id;
  found.erase(not_whole, found.end());

  untried_.erase(absl::c_stable_partition(untried_, std::mem_fn(&RestoreCandidate::is_snapshot)),
                 untried_.end());
  for (const Candidate& one : found)
    Add({one.id, one.in_mirror ? pb::MIRROR : pb::DISK, one.path, one});
  absl::c_stable_sort(untried_, [](const auto& a, const auto& b) { return Newer(a.id, b.id); });
  if (plan_.has_older_than()) PutOlderFirst(plan_.older_than(), untried_);
}

// A helper may still be saving what the last worker left, and then prunes.
bool StateSearch::ListAgainIfPruned(const absl::Status& why) {
  if (!absl::IsNotFound(why) || chosen_->is_snapshot() || !list_) return false;
  absl::StatusOr<Listing> now = list_();
  const auto is_new = [&](const Candidate& one) {
    return !one.left_early && Newer(one.id, listing_->candidates.front().id);
  };
  if (!now.ok() || absl::c_none_of(now->candidates, is_new)) return false;
  TakeCheckpoints(*std::move(now));
  chosen_.reset();
  return true;
}

void StateSearch::PassOver(const absl::Status& why) {
  const RestoreCandidate failed = *std::exchange(chosen_, std::nullopt);
  passed_over_.push_back(absl::StrContains(why.message(), failed.name)
                             ? std::string(why.message())
                             : absl::StrCat(failed.name, ": ", why.message()));
  if (failed.is_snapshot()) {
    damaged_slots_.push_back(failed.slot);
    return;
  }
  if (ErrorKindOf(why) == ErrorKind::kUnavailable) unread_ = failed.id;
  highest_step_passed_over_ = std::max(highest_step_passed_over_, failed.id.step());
}

// Only another copy of the same state will do.
absl::Status StateSearch::CheckNoneIsUnread(const RestoreCandidate* next) const {
  if (!unread_ || (next != nullptr && SameState(next->id, *unread_))) return absl::OkStatus();
  return StorageError(absl::StrCat("cannot read the checkpoint of step ", unread_->step(), ":\n  ",
                                   absl::StrJoin(passed_over_, "\n  "),
                                   "\nIt may be whole, so nothing was changed. Run the command "
                                   "again once it can be read, or choose another with ",
                                   OptionAdvice("resume-step", "STEP"), "."));
}

absl::Status StateSearch::MayStartAnew() const {
  std::set<int64_t> steps;
  for (const Candidate& checkpoint : listing_->candidates) steps.insert(checkpoint.id.step());
  if (plan_.has_resume_step() && steps.count(plan_.resume_step()) == 0) {
    if (plan_.resume_step() == 0) return absl::OkStatus();
    return MismatchError(absl::StrCat(dir_, " has no checkpoint of step ", plan_.resume_step(),
                                      "; it has ",
                                      steps.empty() ? "none" : absl::StrJoin(steps, ", ")));
  }
  if (!steps.empty()) {
    return NoGoodStateError(absl::StrCat(dir_, " has checkpoints, but none that verifies:\n  ",
                                         absl::StrJoin(passed_over_, "\n  "),
                                         "\nPut back a whole copy, or start over with ",
                                         OptionAdvice("fresh"), ", which sets these aside."));
  }
  if (listing_->mirror_problem.ok()) return absl::OkStatus();
  return EnvironmentError(absl::StrCat(
      dir_, " has no checkpoint, and the mirror, which may have one, is out of reach: ",
      listing_->mirror_problem.message()));
}

}  // namespace relight
