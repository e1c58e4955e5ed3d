#include "recovery/scripts/send.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/store/mirror_folder.h"
#include "recovery/scripts/find.h"
#include "recovery/scripts/glob.h"
#include "recovery/scripts/records.h"

namespace relight {
namespace {

// The last copy of its path, if that is whole and of this very version. Otherwise null.
const ScriptCopy* CurrentCopy(const ScriptCopies& copies, const ScriptCheckpoint& checkpoint) {
  const ScriptCopy* last = copies.LastOf(checkpoint.path);
  return last != nullptr && last->whole && last->original() == checkpoint ? last : nullptr;
}

// Keeps the copies of `wanted`, and `spare` others. Those of other globs are not ours to count.
absl::Status Prune(FileSystem& fs, const pb::Options& options,
                   const std::vector<ScriptCheckpoint>& wanted, int spare) {
  ASSIGN_OR_RETURN(const ScriptCopies copies, ListScriptCopies(fs, options.mirror()));
  std::set<const ScriptCopy*> current;
  for (const ScriptCheckpoint& checkpoint : wanted) current.insert(CurrentCopy(copies, checkpoint));
  if (current.count(nullptr) > 0) return absl::OkStatus();
  return PruneScriptCopies(fs, copies, [&](const ScriptCopy& copy) {
    return current.count(&copy) > 0 || !GlobMatches(options.checkpoints(), copy.manifest.path()) ||
           (copy.whole && --spare >= 0);
  });
}

// Before the copies are made, so that a kill cannot make them look like another machine's.
absl::Status NoteAsMirrored(const std::string& run_dir, const ScriptCopies& copies,
                            std::vector<ScriptCheckpoint> versions) {
  ASSIGN_OR_RETURN(const auto known, ReadScriptRecord(run_dir, kMirroredRecord));
  for (const ScriptCopy& copy : copies.finished) {
    if (absl::c_linear_search(known, copy.original())) versions.push_back(copy.original());
  }
  return WriteScriptRecord(run_dir, kMirroredRecord, versions);
}

}  // namespace

absl::StatusOr<ScriptMirrorReport> MirrorScriptCheckpoints(FileSystem& fs,
                                                           const pb::Options& options,
                                                           absl::Duration settle, bool paced) {
  ASSIGN_OR_RETURN(const auto disowned, ReadScriptRecord(options.dir(), kDisownedRecord));
  const auto found = FindScriptCheckpoints(options.checkpoints(), disowned);
  // After the listing, which may be slow: a file written meanwhile would seem to be far ahead.
  const absl::Time now = absl::Now();
  std::vector<ScriptCheckpoint> wanted;
  std::vector<std::string> changing;
  std::map<std::string, int> in_series;
  for (const ScriptCheckpoint& checkpoint : found) {
    // A time far ahead comes from another machine's clock, and waiting for it would mirror nothing.
    if (absl::AbsDuration(now - absl::FromUnixNanos(checkpoint.modified_ns)) < settle) {
      changing.push_back(checkpoint.path);
    } else if (int& count = in_series[NumberedName(checkpoint.path).series];
               count < (paced ? 1 : std::max(options.keep_last(), 1)) ||
               &HighestLike(checkpoint, found) == &checkpoint) {
      ++count;
      wanted.push_back(checkpoint);
    }
  }
  ScriptMirrorReport report;
  report.matches = static_cast<int>(found.size());
  report.waiting = static_cast<int>(changing.size());
  if (wanted.empty()) return report;

  ASSIGN_OR_RETURN(ScriptCopies copies, ListScriptCopies(fs, options.mirror()));
  // A store that refuses to delete still gets the copies. Prune reports it.
  PruneScriptCopies(fs, copies, [](const ScriptCopy&) { return true; }).IgnoreError();
  // A full disk needs the mirror most.
  NoteAsMirrored(options.dir(), copies, wanted).IgnoreError();
  // The newest goes first, since the machine may go at any moment.
  for (const ScriptCheckpoint& checkpoint : wanted) {
    if (CurrentCopy(copies, checkpoint) != nullptr) continue;
    absl::Status written = PrepareMirror(fs, options.dir(), options.mirror());
    if (written.ok()) {
      written = AddScriptCopy(fs, checkpoint, FilesOfScriptCheckpoint, /*read_back=*/true, copies);
      report.sent_bytes += checkpoint.bytes;
    }
    if (written.ok()) {
      report.copied.insert(report.copied.begin(), checkpoint.path);
    } else if (absl::IsAborted(written)) {
      ++report.waiting;
    } else {
      return WithContext(absl::StrCat("could not mirror ", checkpoint.path), written);
    }
  }
  // A file that is being rewritten keeps its last copy.
  for (const std::string& path : changing) {
    if (const ScriptCopy* last = copies.LastOf(path)) wanted.push_back(last->original());
  }
  const int spare =
      std::max(options.keep_last(), 2) - in_series[NumberedName(wanted[0].path).series];
  report.pruned = Prune(fs, options, wanted, spare);
  return report;
}

std::string NothingToMirror(const pb::Options& options) {
  return absl::StrCat("nothing to mirror to ", options.mirror(), ": ",
                      options.checkpoints().empty()
                          ? "the command keeps no state with Relight. Name its own checkpoints, as "
                            "in --checkpoints 'out/*.pt'."
                          : absl::StrCat("no checkpoint matches '", options.checkpoints(), "'."));
}

}  // namespace relight
