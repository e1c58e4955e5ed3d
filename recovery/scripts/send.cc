#include "recovery/scripts/send.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "recovery/scripts/copies.h"
#include "recovery/scripts/find.h"
#include "recovery/scripts/glob.h"
#include "recovery/scripts/records.h"
#include "recovery/scripts/series.h"

namespace relight {
namespace {

using scripts::Copy;

// A time far ahead comes from another machine's clock, and waiting for it would mirror nothing.
bool HasSettled(const ScriptCheckpoint& checkpoint, absl::Duration settle) {
  return absl::AbsDuration(absl::Now() - absl::FromUnixNanos(checkpoint.modified_ns)) >= settle;
}

// Whether the last copy of its path is one of `checkpoint`.
const Copy* CurrentCopy(const scripts::Copies& copies, const ScriptCheckpoint& checkpoint) {
  const auto last = absl::c_find_if(
      copies.finished, [&](const Copy& copy) { return copy.manifest.path() == checkpoint.path; });
  const bool is_it =
      last != copies.finished.end() && last->original() == checkpoint && scripts::LooksWhole(*last);
  return is_it ? &*last : nullptr;
}

// Keeps the copies of `wanted`, and `spare` others. Those of other globs are not ours to count.
absl::Status Prune(const ScriptMirrorOptions& options, const std::vector<ScriptCheckpoint>& wanted,
                   int spare) {
  ASSIGN_OR_RETURN(const scripts::Copies copies, scripts::ListCopies(options.mirror_dir));
  std::set<const Copy*> current;
  for (const ScriptCheckpoint& checkpoint : wanted) current.insert(CurrentCopy(copies, checkpoint));
  if (current.count(nullptr) > 0) return absl::OkStatus();
  for (const Copy& copy : copies.finished) {
    if (current.count(&copy) > 0 || !GlobMatches(options.glob, copy.manifest.path())) continue;
    if (!scripts::LooksWhole(copy) || --spare < 0) RETURN_IF_ERROR(scripts::RemoveCopy(copy.dir));
  }
  return absl::OkStatus();
}

// Before the copies are made, so that a kill cannot make them look like another machine's.
absl::Status NoteAsMirrored(const ScriptMirrorOptions& options, const scripts::Copies& copies,
                            std::vector<ScriptCheckpoint> versions) {
  ASSIGN_OR_RETURN(const auto known, ReadScriptRecord(options.run_dir, kMirroredRecord));
  for (const Copy& copy : copies.finished) {
    if (absl::c_linear_search(known, copy.original())) versions.push_back(copy.original());
  }
  return WriteScriptRecord(options.run_dir, kMirroredRecord, versions);
}

}  // namespace

absl::StatusOr<ScriptMirrorReport> MirrorScriptCheckpoints(const ScriptMirrorOptions& options) {
  ScriptMirrorReport report;
  std::vector<ScriptCheckpoint> wanted;
  std::map<std::string, int> in_series;
  const std::vector<ScriptCheckpoint> found = FindScriptCheckpoints(options.glob, options.disowned);
  report.matches = static_cast<int>(found.size());
  for (const ScriptCheckpoint& checkpoint : found) {
    if (!HasSettled(checkpoint, options.settle)) {
      ++report.waiting;
    } else if (int& count = in_series[NumberedName(checkpoint.path).series];
               count < std::max(options.keep, 1) ||
               &HighestLike(checkpoint, found) == &checkpoint) {
      ++count;
      wanted.push_back(checkpoint);
    }
  }
  if (wanted.empty()) return report;

  ASSIGN_OR_RETURN(scripts::Copies copies, scripts::ListCopies(options.mirror_dir));
  for (const std::string& dir : copies.unfinished) RETURN_IF_ERROR(scripts::RemoveCopy(dir));
  NoteAsMirrored(options, copies, wanted).IgnoreError();  // A full disk needs the mirror most.
  // The newest goes first, since the machine may go at any moment.
  for (const ScriptCheckpoint& checkpoint : wanted) {
    if (CurrentCopy(copies, checkpoint) != nullptr) continue;
    const absl::Status written =
        scripts::WriteCopy(checkpoint, options.mirror_dir, ++copies.last_number).status();
    if (written.ok()) {
      report.copied.insert(report.copied.begin(), checkpoint.path);
    } else if (absl::IsAborted(written)) {
      ++report.waiting;
    } else {
      return WithContext(absl::StrCat("could not mirror ", checkpoint.path), written);
    }
  }
  // A file that is being rewritten keeps its last copy.
  for (const ScriptCheckpoint& checkpoint : found) {
    const auto is_its = [&](const Copy& copy) { return copy.manifest.path() == checkpoint.path; };
    const auto last = absl::c_find_if(copies.finished, is_its);
    if (!HasSettled(checkpoint, options.settle) && last != copies.finished.end() &&
        !absl::c_linear_search(wanted, checkpoint)) {
      wanted.push_back(last->original());
    }
  }
  const int spare = std::max(options.keep, 2) - in_series[NumberedName(wanted[0].path).series];
  RETURN_IF_ERROR(Prune(options, wanted, spare));
  return report;
}

std::string NothingToMirror(const ScriptMirrorOptions& options) {
  return absl::StrCat("nothing to mirror to ", options.mirror_dir, ": ",
                      options.glob.empty()
                          ? "the command keeps no state with Relight. Name its own checkpoints, as "
                            "in --checkpoints 'out/*.pt'."
                          : absl::StrCat("no checkpoint matches '", options.glob, "'."));
}

}  // namespace relight
