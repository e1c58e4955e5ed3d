#include "recovery/scripts/mirror.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/exit_code.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "recovery/scripts/copies.h"
#include "recovery/scripts/find.h"
#include "recovery/scripts/glob.h"

namespace relight {
namespace {

using scripts::Copy;

// A time far ahead comes from another machine's clock, and waiting for it would mirror nothing.
bool HasSettled(const ScriptCheckpoint& checkpoint, absl::Duration settle) {
  return absl::AbsDuration(absl::Now() - absl::FromUnixNanos(checkpoint.modified_ns)) >= settle;
}

// Keeps the copies of `wanted`, then the newest others. Those of other globs are not ours to count.
absl::Status Prune(const ScriptMirrorOptions& options,
                   const std::vector<ScriptCheckpoint>& wanted) {
  ASSIGN_OR_RETURN(scripts::Copies copies, scripts::ListCopies(options.mirror_dir));
  absl::c_stable_partition(copies.finished, [&](const Copy& copy) {
    return absl::c_linear_search(wanted, copy.original());
  });
  absl::c_stable_partition(copies.finished, scripts::LooksWhole);
  int kept = 0;
  for (const Copy& copy : copies.finished) {
    if (GlobMatches(options.glob, copy.manifest.path()) && ++kept > std::max(options.keep, 2)) {
      RETURN_IF_ERROR(scripts::RemoveCopy(copy.dir));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ScriptMirrorReport> MirrorScriptCheckpoints(const ScriptMirrorOptions& options) {
  ScriptMirrorReport report;
  std::vector<ScriptCheckpoint> wanted;
  for (const ScriptCheckpoint& checkpoint : FindScriptCheckpoints(options.glob, options.disowned)) {
    ++report.matches;
    if (!HasSettled(checkpoint, options.settle)) {
      ++report.waiting;
    } else if (static_cast<int>(wanted.size()) < std::max(options.keep, 1)) {
      wanted.push_back(checkpoint);
    }
  }
  if (wanted.empty()) return report;

  ASSIGN_OR_RETURN(scripts::Copies copies, scripts::ListCopies(options.mirror_dir));
  for (const std::string& dir : copies.unfinished) RETURN_IF_ERROR(scripts::RemoveCopy(dir));
  // The newest goes first, since the machine may go at any moment.
  for (const ScriptCheckpoint& checkpoint : wanted) {
    const auto is_its_copy = [&](const Copy& copy) {
      return copy.original() == checkpoint && scripts::LooksWhole(copy);
    };
    if (absl::c_any_of(copies.finished, is_its_copy)) continue;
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
  RETURN_IF_ERROR(Prune(options, wanted));
  return report;
}

absl::StatusOr<ScriptMirrorReport> BringBackScriptCheckpoints(const ScriptMirrorOptions& options) {
  ScriptMirrorReport report;
  if (options.glob.empty()) return report;
  ASSIGN_OR_RETURN(const scripts::Copies copies, scripts::ListCopies(options.mirror_dir));
  for (const std::string& dir : copies.unfinished) {
    report.notes.push_back(absl::StrCat("passed over ", dir, ": it was never finished"));
  }
  bool damaged = false;
  for (const Copy& copy : copies.finished) {
    const std::string& path = copy.manifest.path();
    if (!GlobMatches(options.glob, path)) {
      report.notes.push_back(absl::StrCat("passed over ", copy.dir, ": it holds ", path,
                                          ", which '", options.glob, "' does not match"));
      continue;
    }
    const ScriptCheckpoint local = DescribeScriptCheckpoint(path);
    if (absl::c_linear_search(report.copied, path) ||
        absl::c_linear_search(options.disowned, copy.original()) ||
        (local.bytes > 0 && local.modified_ns >= copy.manifest.modified_unix_ns())) {
      continue;
    }
    const absl::Status restored = scripts::RestoreCopy(copy);
    if (restored.ok()) {
      report.copied.insert(report.copied.begin(), path);
    } else if (absl::IsDataLoss(restored)) {
      damaged = true;
      report.notes.push_back(absl::StrCat("passed over ", copy.dir, ": ", restored.message()));
    } else {
      return WithContext(absl::StrCat("could not bring back ", path), restored);
    }
  }
  report.matches = static_cast<int>(FindScriptCheckpoints(options.glob, options.disowned).size());
  if (!damaged || report.matches > 0) return report;
  return ExitError(
      kExitBadCheckpoint,
      absl::StrCat(absl::StrJoin(report.notes, "\n"), "\nno copy in ", options.mirror_dir,
                   " is whole. If it is still syncing, wait and run the command again. "
                   "To start over, use another mirror folder."));
}

absl::StatusOr<ScriptMirrorReport> BringBackEarlierCopy(const ScriptMirrorOptions& options,
                                                        const std::string& path) {
  ScriptMirrorReport report;
  ASSIGN_OR_RETURN(const scripts::Copies copies, scripts::ListCopies(options.mirror_dir));
  const ScriptCheckpoint suspect = DescribeScriptCheckpoint(path);
  for (const Copy& copy : copies.finished) {
    const ScriptCheckpoint original = copy.original();
    if (original.path != path || original.modified_ns >= suspect.modified_ns ||
        absl::c_linear_search(options.disowned, original)) {
      continue;
    }
    const absl::Status restored = scripts::RestoreCopy(copy);
    if (restored.ok()) {
      report.copied.push_back(path);
      report.notes.push_back(absl::StrCat("brought an earlier ", path, " back from ", copy.dir,
                                          "; the later one is now .", NameOf(path), ".replaced"));
      break;
    }
    if (!absl::IsDataLoss(restored)) {
      return WithContext(absl::StrCat("could not bring back ", path), restored);
    }
    report.notes.push_back(absl::StrCat("passed over ", copy.dir, ": ", restored.message()));
  }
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
