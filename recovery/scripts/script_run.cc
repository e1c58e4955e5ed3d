#include "recovery/scripts/script_run.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/advice.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "recovery/scripts/records.h"
#include "recovery/scripts/will_not_resume.h"

namespace relight {
namespace {

constexpr absl::Duration kTimeToLoad = absl::Minutes(2);
constexpr absl::Duration kFileClockTick = absl::Milliseconds(10);

// Unlike last.pt, or two files that take turns, a name in a numbered series stands for one step.
bool IsInSeries(const ScriptCheckpoint& checkpoint, const std::vector<ScriptCheckpoint>& all) {
  const std::string& path = checkpoint.path;
  return all.size() > 2 &&
         path.find_first_of("0123456789", path.rfind('/') + 1) != std::string::npos;
}

// Whether the digits of `path` spell a moment of the last `span`. Such a name is new at each save,
// with or without a step in between.
bool HoldsRecentTime(const std::string& path, absl::Duration span) {
  std::string digits;
  absl::c_copy_if(path, std::back_inserter(digits), absl::ascii_isdigit);
  const absl::Time now = absl::Now();
  for (const absl::TimeZone zone : {absl::LocalTimeZone(), absl::UTCTimeZone()}) {
    for (absl::Time time = now - span; time <= now + absl::Seconds(1); time += absl::Seconds(1)) {
      for (const char* format : {"%s", "%H%M%S", "%d%H%M"}) {
        if (absl::StrContains(digits, absl::FormatTime(format, time, zone))) return true;
      }
    }
  }
  return false;
}

// Times that Relight has not seen come about may be those of a `cp -r`.
absl::Status CheckOrderIsKnown(const std::vector<ScriptCheckpoint>& found,
                               const std::vector<ScriptCheckpoint>& known) {
  std::set<std::string> series;
  for (const ScriptCheckpoint& newest : found) {
    if (!series.insert(NumberedName(newest.path).series).second) continue;
    const ScriptCheckpoint& highest =
        HighestLike(newest, found, /*in_any_series=*/&newest == &found.front());
    if (&highest == &newest || absl::c_linear_search(known, newest) ||
        absl::c_linear_search(known, highest)) {
      continue;
    }
    return MismatchError(absl::StrCat(
        newest.path, " has the later time, but ", highest.path,
        " the higher number, as after a copy that keeps no times. To go on from ", highest.path,
        ", `touch` it. To trust the times, give ", OptionAdvice("allow-changes"), "."));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ScriptRun> ScriptRun::Create(const pb::Options& options) {
  ASSIGN_OR_RETURN(ScriptResumer resumer,
                   ScriptResumer::Create(options.checkpoints(), options.resume_args()));
  return ScriptRun(std::move(resumer));
}

absl::Status ScriptRun::Open(const pb::Options& options, bool starts_over) {
  glob_ = options.checkpoints();
  started_ = absl::Now() - kFileClockTick;
  ASSIGN_OR_RETURN(auto disowned, ReadScriptRecord(options.dir(), kDisownedRecord));
  if (starts_over) disowned = given_up_ = FindScriptCheckpoints(glob_);
  resumer_.Disown(std::move(disowned));
  ASSIGN_OR_RETURN(recorded_, ReadScriptRecord(options.dir(), kWrittenRecord));
  const std::vector<ScriptCheckpoint> by_time = resumer_.Find();
  if (resumer_.names_latest() && !options.allow_changes()) {
    ASSIGN_OR_RETURN(auto known, ReadScriptRecord(options.dir(), kMirroredRecord));
    known.insert(known.end(), recorded_.begin(), recorded_.end());
    RETURN_IF_ERROR(CheckOrderIsKnown(by_time, known));
  }
  // Only their times can place files that came between two commands.
  const auto is_recorded = [&](const auto& one) { return absl::c_linear_search(recorded_, one); };
  resumer_.KnowOrder(absl::c_all_of(by_time, is_recorded) ? recorded_ : by_time);
  at_start_ = by_time;
  if (!options.diagnose()) record_dir_ = options.dir();
  return absl::OkStatus();
}

absl::Status ScriptRun::RecordStartingOver() const {
  return WriteScriptRecord(record_dir_, kDisownedRecord, given_up_);
}

void ScriptRun::Look() {
  std::vector<ScriptCheckpoint> found = resumer_.Find();
  resumer_.KnowOrder(found);
  has_written_ |= !found.empty() && !absl::c_linear_search(at_start_, found.front());
  if (!found.empty() && !absl::c_linear_search(before_, found.front())) {
    first_save_ = std::min(first_save_, absl::Now());
  }
  if (record_dir_.empty() || found.empty() || found == recorded_) return;
  if (WriteScriptRecord(record_dir_, kWrittenRecord, found).ok()) recorded_ = std::move(found);
}

std::string ScriptRun::Newest() const {
  const std::vector<ScriptCheckpoint> found = resumer_.Find();
  return found.empty() ? "" : found.front().path;
}

std::string ScriptRun::MostAtRisk() const {
  return has_written_ || given_up_.empty() ? Newest() : given_up_.front().path;
}

std::string ScriptRun::WhyItWillNotResume(const std::vector<std::string>& command) const {
  if (!glob_.empty() && Newest().empty()) {
    const std::string other = FindUnmatchedCheckpoint(glob_, started_);
    if (other.empty()) return "";
    return absl::StrCat("--checkpoints '", glob_, "' matches nothing, but the script wrote ", other,
                        ". Make it match the script's checkpoints.");
  }
  return resumer_.has_arguments() ? WhyArgumentsAreLost(command) : "";
}

std::string ScriptRun::Announce(const ScriptResumer::Launch& launch) const {
  const ScriptCheckpoint chosen{launch.checkpoint};
  const std::string& highest = HighestLike(chosen, before_).path;
  return absl::StrCat("resuming from ", chosen.path,
                      highest == chosen.path || !resumer_.names_latest()
                          ? ""
                          : absl::StrCat(", although ", highest, " has a higher number"));
}

ScriptResumer::Launch ScriptRun::BeginAttempt(const std::vector<std::string>& command, int attempt,
                                              bool older) {
  Look();
  before_ = resumer_.Find();
  first_save_ = absl::InfiniteFuture();
  for (const ScriptCheckpoint& checkpoint : before_) seen_.insert(checkpoint.path);
  fell_back_ = older && resumer_.FallBack();
  ScriptResumer::Launch launch = resumer_.Prepare(command, attempt);
  checkpoint_ = launch.checkpoint;
  return launch;
}

bool ScriptRun::EndAttempt() {
  Look();
  const std::vector<ScriptCheckpoint> after = resumer_.Find();
  std::vector<ScriptCheckpoint> written;
  new_names_.clear();
  for (const ScriptCheckpoint& checkpoint : after) {
    if (seen_.count(checkpoint.path) == 0) new_names_.push_back(checkpoint.path);
    const auto is_it = [&](const ScriptCheckpoint& other) { return other.IsSameFile(checkpoint); };
    if (absl::c_none_of(before_, is_it) && absl::c_none_of(written, is_it)) {
      written.push_back(checkpoint);
    }
  }
  if (written.empty()) return false;
  const bool reached_before = !reached_.insert(after.front().path).second;
  if (reached_before && IsInSeries(after.front(), after)) return false;
  // From an older checkpoint, the first one written only repeats earlier work.
  return written.size() > (fell_back_ ? 1U : 0U);
}

bool ScriptRun::OnlyRewrote(absl::Duration lifetime) const {
  return lifetime < kTimeToLoad &&
         absl::c_all_of(
             new_names_,
             [](const std::string& path) { return HoldsRecentTime(path, kTimeToLoad); });
}

bool ScriptRun::SavedOnlyAtItsEnd() const {
  std::set<std::string> series;
  for (const std::string& path : new_names_) series.insert(NumberedName(path).series);
  return series.size() == new_names_.size() && absl::Now() - first_save_ < kTimeToLoad;
}

bool ScriptRun::CheckpointIsSuspect(absl::Duration lifetime) const {
  return lifetime < kTimeToLoad && !checkpoint_.empty() && resumer_.Find() == before_;
}

bool ScriptRun::HasOlder() const { return ScriptResumer(resumer_).FallBack().has_value(); }

bool ScriptRun::AddEarlier(const std::string& path) {
  resumer_.AddEarlier(path);
  return HasOlder();
}

}  // namespace relight
