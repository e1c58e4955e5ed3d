#include "runtime/restore/candidates.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"

namespace relight {
namespace {

// Damage that leads to a fault has often been there for a few steps.
constexpr int64_t kWellBeforeNs = 1'000'000'000;

RestoreCandidate CandidateOf(Slot* slot) { return {slot->state(), slot->tier(), slot, {}}; }

}  // namespace

absl::StatusOr<std::optional<RestoreCandidate>> Candidates::Next() {
  if (!listing_) {
    // The usual recovery does not touch the disk, which may be slow or far away.
    const std::vector<Slot*> slots = NewestFirst(slots_, plan_.history(), pb::DEVICE);
    if (given_early_ == nullptr && !slots.empty() && !plan_.has_older_than() &&
        !plan_.has_resume_step()) {
      given_early_ = slots[0];
      return CandidateOf(slots[0]);
    }
    RETURN_IF_ERROR(List());
  }
  if (next_ == ordered_.size()) return std::nullopt;
  return ordered_[next_++];
}

absl::StatusOr<std::vector<RestoreCandidate>> Candidates::All() {
  RETURN_IF_ERROR(List());
  return ordered_;
}

absl::Status Candidates::List() {
  absl::StatusOr<Listing> listing = plan_.starts_over() ? Listing() : store_.List(plan_.history());
  if (!listing.ok()) {
    return Escalate(listing.status(), ErrorKind::kStorage);
  }
  listing_ = *std::move(listing);
  std::vector<Candidate>& found = listing_->candidates;
  const auto not_whole = std::stable_partition(
      found.begin(), found.end(), [](const Candidate& one) { return !one.left_early; });
  if (not_whole != found.end()) left_early_ = not_whole->id;
  found.erase(not_whole, found.end());

  const auto add = [&](const RestoreCandidate& candidate) {
    if (plan_.has_resume_step() && candidate.id.step() != plan_.resume_step()) return;
    ordered_.push_back(candidate);
  };
  for (Slot* slot : NewestFirst(slots_, plan_.history(), pb::DEVICE)) {
    if (slot != given_early_) add(CandidateOf(slot));
  }
  for (const Candidate& checkpoint : listing_->candidates) {
    add({checkpoint.id, checkpoint.in_mirror ? pb::MIRROR : pb::DISK, nullptr, checkpoint});
  }
  std::stable_sort(ordered_.begin(), ordered_.end(),
                   [](const auto& a, const auto& b) { return Newer(a.id, b.id); });
  if (plan_.has_older_than()) PutOlderFirst();
  return absl::OkStatus();
}

// First the newest that is well before the suspect state, then the oldest of the rest.
void Candidates::PutOlderFirst() {
  int64_t suspect_ns = 0;
  for (const RestoreCandidate& candidate : ordered_) {
    if (candidate.slot == nullptr || candidate.id.step() > plan_.older_than()) continue;
    suspect_ns = std::max(suspect_ns, candidate.slot->label().taken_ns);
  }
  const auto rest = std::stable_partition(ordered_.begin(), ordered_.end(), [&](const auto& other) {
    return other.id.step() < plan_.older_than() &&
           (other.slot == nullptr || other.slot->label().taken_ns <= suspect_ns - kWellBeforeNs);
  });
  std::stable_sort(rest, ordered_.end(),
                   [](const auto& a, const auto& b) { return a.id.step() < b.id.step(); });
}

absl::Status Candidates::MayStartOver(const std::string& dir,
                                      const std::vector<std::string>& passed_over) const {
  if (plan_.has_resume_step() && ordered_.empty() && plan_.resume_step() != 0) {
    std::set<int64_t> steps;
    for (const Candidate& checkpoint : listing_->candidates) steps.insert(checkpoint.id.step());
    return MismatchError(absl::StrCat(dir, " has no checkpoint of step ", plan_.resume_step(),
                                      "; it has ",
                                      steps.empty() ? "none" : absl::StrJoin(steps, ", ")));
  }
  if (plan_.has_resume_step() && ordered_.empty()) return absl::OkStatus();
  if (!listing_->candidates.empty()) return NoneVerifiesError(dir, passed_over);
  if (listing_->mirror_problem.ok()) return absl::OkStatus();
  return EnvironmentError(
      absl::StrCat(dir,
                   " has no checkpoint, and the mirror, which may have one, is out "
                   "of reach: ",
                   listing_->mirror_problem.message()));
}

}  // namespace relight
