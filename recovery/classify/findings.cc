#include "recovery/classify/findings.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"

namespace relight::classify {
namespace {

constexpr uint64_t kStepsToSurvive = 2;
constexpr uint64_t kStepsToSurviveSticky = 20;  // No process does; a successor may.
constexpr uint64_t kLinesToSurvive = 5000;      // More than the stacks of many ranks take.
constexpr uint64_t kStepsToForget = 256;        // More than a stdout buffer holds.
constexpr uint64_t kLinesToRetry = 12;
constexpr uint64_t kLinesOfLastWords = 2;

constexpr std::string_view kRecoveredAdvice =
    "The run was restarted after this, and the log shows no failure since. `relight status` lists "
    "all of its faults.";

// Whether a warning is the likely reason for a failure that names none.
bool Explains(const Clue& warning, const Clue& failure) {
  if (warning.rank > Rank::kMention || warning.kind == pb::USER_ERROR ||
      failure.rank == Rank::kReported)
    return false;
  if (warning.IsNetworkError())
    return failure.kind == pb::USER_ERROR && failure.rank <= Rank::kExit;
  if (warning.passing && failure.kind == pb::ENVIRONMENT) return failure.rank == Rank::kSymptom;
  if (warning.rank == Rank::kMention && failure.rank <= Rank::kAbort)
    return failure.kind != pb::KILLED;
  return failure.kind == pb::LIBRARY_FAILURE ||
         (warning.kind == pb::DEVICE_OOM && failure.kind == pb::CRASH &&
          failure.rank == Rank::kAbort);
}

// Programs catch these all the time, and go on.
bool IsOrdinaryException(const Clue& clue) {
  return clue.rank == Rank::kFailure && (clue.kind == pb::USER_ERROR || clue.IsNetworkError());
}

// Whether only one of the two is kept.
bool AreRivals(const Clue& a, const Clue& b) {
  return (a.kind == b.kind && a.rank == b.rank) ||
         (IsOrdinaryException(a) && IsOrdinaryException(b));
}

// Whether `later` is the better evidence, of two rivals. Of two
// unrelated exceptions the first was caught, and of an abort's lines one has the message.
bool SaysMore(const Clue& later) {
  return IsOrdinaryException(later) ||
         (later.rank == Rank::kAbort && absl::StrContains(later.evidence, "what():"));
}

}  // namespace

void Findings::Add(Clue clue) {
  last_clue_ = now_;
  const auto same = absl::c_find_if(
      findings_, [&](const Finding& finding) { return AreRivals(finding.clue, clue); });
  if (same == findings_.end()) {
    findings_.push_back({std::move(clue), now_.lines, now_});
  } else if (Survived(*same) || clue.rank == Rank::kMention) {
    *same = {std::move(clue), now_.lines, now_};
  } else {
    same->last = now_;
    const bool uncaught = same->clue.uncaught || clue.uncaught;
    if (SaysMore(clue)) same->clue = std::move(clue);
    same->clue.uncaught = uncaught;
  }
}

void Findings::TakeBack(uint64_t lines, const Clue& clue) {
  const auto is_part = [&](const Finding& finding) {
    return now_.lines - finding.first_line <= lines && finding.clue.rank <= clue.rank;
  };
  findings_.erase(std::remove_if(findings_.begin(), findings_.end(), is_part), findings_.end());
}

void Findings::AddReport(Clue report) {
  const std::optional<Clue> cause = RootCause(/*failed=*/true);
  if (cause && cause->kind == report.kind && report.advice.empty()) report.advice = cause->advice;
  findings_.clear();
  Add(std::move(report));
}

void Findings::NoteRestart() {
  const std::optional<Clue> cause = RootCause(/*failed=*/true);
  if (cause && cause->rank >= Rank::kFailure) {
    recovered_ = Clue{pb::NO_FAILURE, cause->rank, cause->evidence, kRecoveredAdvice};
  }
  findings_.clear();
}

void Findings::NoteRetry() {
  for (Finding& finding : findings_) {
    finding.retried |= !finding.clue.IsSticky() && now_.lines - finding.last.lines <= kLinesToRetry;
  }
}

// A job script says so after a failure too, so it takes steps in between to be believed.
void Findings::NoteFinished() {
  const auto is_past = [&](const Finding& finding) {
    return finding.retried || now_.steps - finding.last.steps >= kStepsToSurvive;
  };
  findings_.erase(std::remove_if(findings_.begin(), findings_.end(), is_past), findings_.end());
}

bool Findings::WatchesProgress() const {
  return !findings_.empty() && now_.steps - last_clue_.steps < kStepsToForget &&
         now_.lines - last_clue_.lines < kLinesToSurvive;
}

bool Findings::HasStickyError() const {
  return absl::c_any_of(findings_, [&](const Finding& finding) {
    return finding.clue.IsSticky() && finding.last.steps == now_.steps;
  });
}

bool Findings::Survived(const Finding& finding) const {
  const uint64_t steps = now_.steps - finding.last.steps;
  if (finding.clue.IsSticky()) return steps >= kStepsToSurviveSticky;
  return finding.retried || steps >= kStepsToSurvive ||
         now_.lines - finding.last.lines >= kLinesToSurvive;
}

bool Findings::Forgotten(const Finding& finding) const {
  if (finding.clue.rank >= Rank::kFatal) return false;
  const uint64_t steps = now_.steps - finding.last.steps;
  if (finding.retried) return steps > 0;
  return steps >= (finding.clue.uncaught ? kStepsToForget : kStepsToSurvive);
}

const Findings::Finding* Findings::Best(bool survived) const {
  const Finding* best = nullptr;
  for (const Finding& finding : findings_) {
    if (Survived(finding) != survived || Forgotten(finding)) continue;
    if (best == nullptr || std::pair(finding.clue.rank, best->first_line) >
                               std::pair(best->clue.rank, finding.first_line)) {
      best = &finding;
    }
  }
  return best;
}

std::optional<Clue> Findings::RootCause(bool failed) const {
  const Finding* best = Best(/*survived=*/false);
  const Finding* earlier = Best(/*survived=*/true);
  if (earlier != nullptr && (best == nullptr || (best->clue.rank < Rank::kFailure &&
                                                 best->clue.rank < earlier->clue.rank))) {
    best = earlier;
  }
  static const std::optional<Clue> kNone;
  const std::optional<Clue>& nothing = failed ? kNone : recovered_;
  if (best == nullptr || best->clue.rank == Rank::kSuspect) return nothing;
  if (best->clue.rank == Rank::kMention && !failed &&
      now_.lines - best->last.lines >= kLinesOfLastWords) {
    return nothing;
  }
  for (const Finding& finding : findings_) {
    if (!Survived(finding) && Explains(finding.clue, best->clue)) return finding.clue;
  }
  return best->clue;
}

}  // namespace relight::classify
