#include "recovery/scripts/bring_back.h"

#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/advice.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "recovery/scripts/copies.h"
#include "recovery/scripts/glob.h"
#include "recovery/scripts/records.h"

namespace relight {
namespace {

using scripts::Copy;
using Versions = std::vector<ScriptCheckpoint>;

// The versions that this directory has sent to the mirror or found there.
absl::StatusOr<Versions> KnownVersions(const std::string& run_dir,
                                       const std::vector<Copy>& copies) {
  const auto has = [&](std::string_view name) {
    return RealFileSystem().Stat(JoinPath(run_dir, name)).ok();
  };
  if (has(kMirroredRecord)) return ReadScriptRecord(run_dir, kMirroredRecord);
  // A directory that has run without the record made the copies that its files have outgrown.
  Versions known;
  for (const Copy& copy : has("journal.jsonl") ? copies : std::vector<Copy>()) {
    const ScriptCheckpoint original = copy.original();
    if (DescribeScriptCheckpoint(original.path).modified_ns >= original.modified_ns) {
      known.push_back(original);
    }
  }
  RETURN_IF_ERROR(WriteScriptRecord(run_dir, kMirroredRecord, known));
  return known;
}

struct Plan {
  std::set<std::string> paths;  // To bring back.
  const Copy* conflict = nullptr;
};

absl::StatusOr<Plan> Compare(const ScriptMirrorOptions& options, const std::vector<Copy>& copies) {
  ASSIGN_OR_RETURN(const Versions known, KnownVersions(options.run_dir, copies));
  const bool has_any = !FindScriptCheckpoints(options.glob, options.disowned).empty();
  Plan plan;
  std::set<std::string> judged;
  for (const Copy& copy : copies) {
    const std::string& path = copy.manifest.path();
    if (!judged.insert(path).second) continue;
    const ScriptCheckpoint local = DescribeScriptCheckpoint(path);
    // Whatever has become of it here since was the script's or the user's doing.
    if (has_any && absl::c_linear_search(known, copy.original())) continue;
    ASSIGN_OR_RETURN(const bool same, scripts::HoldsTheSame(copy, local));
    if (same) continue;
    const auto is_local = [&](const Copy& earlier) { return earlier.original() == local; };
    if (local.bytes == 0 || absl::c_linear_search(known, local) ||
        absl::c_linear_search(options.disowned, local) || absl::c_any_of(copies, is_local)) {
      plan.paths.insert(path);
    } else {
      plan.conflict = &copy;
    }
  }
  return plan;
}

// DataLoss if the copy is not whole.
absl::Status BringBack(const Copy& copy, const std::string& run_dir, ScriptMirrorReport& report) {
  const ScriptCheckpoint local = DescribeScriptCheckpoint(copy.manifest.path());
  if (copy.original() == local) return absl::OkStatus();
  if (local.bytes > 0) {
    const std::string aside = JoinPath(run_dir, "set-aside");
    ASSIGN_OR_RETURN(const scripts::Copies others, scripts::ListCopies(aside));
    const absl::StatusOr<Copy> kept = scripts::WriteCopy(local, aside, others.last_number + 1);
    if (!kept.ok()) return absl::UnavailableError(kept.status().message());
    report.notes.push_back(absl::StrCat("another machine has gone on with ", local.path,
                                        "; this machine's is kept as ", kept->stored()));
  }
  RETURN_IF_ERROR(scripts::RestoreCopy(copy, local.path));
  report.copied.push_back(local.path);
  return absl::OkStatus();
}

std::vector<Copy> CopiesThatCount(const ScriptMirrorOptions& options, scripts::Copies all,
                                  ScriptMirrorReport& report) {
  for (const std::string& dir : all.unfinished) {
    report.notes.push_back(absl::StrCat("passed over ", dir, ": it was never finished"));
  }
  std::vector<Copy> copies;
  for (Copy& copy : all.finished) {
    if (!GlobMatches(options.glob, copy.manifest.path())) {
      report.notes.push_back(absl::StrCat("passed over ", copy.dir, ": it holds ",
                                          copy.manifest.path(), ", which '", options.glob,
                                          "' does not match"));
    } else if (!absl::c_linear_search(options.disowned, copy.original())) {
      copies.push_back(std::move(copy));
    }
  }
  return copies;
}

}  // namespace

absl::StatusOr<ScriptMirrorReport> BringBackScriptCheckpoints(const ScriptMirrorOptions& options,
                                                              bool prefer_local) {
  ScriptMirrorReport report;
  ASSIGN_OR_RETURN(scripts::Copies all, scripts::ListCopies(options.mirror_dir));
  const std::vector<Copy> copies = CopiesThatCount(options, std::move(all), report);
  ASSIGN_OR_RETURN(Plan plan, Compare(options, copies));
  if (plan.conflict != nullptr && prefer_local) {
    RETURN_IF_ERROR(scripts::SetCopiesAside(options.mirror_dir));
    report.notes.push_back("the mirror's copies are now in " + options.mirror_dir + "/set-aside");
    return report;
  }
  if (plan.conflict != nullptr) {
    const std::string& path = plan.conflict->manifest.path();
    return MismatchError(absl::StrCat(
        path, " differs from the mirror's ", plan.conflict->stored(),
        ", and neither is known to continue the other. To go on from the mirror's, "
        "move ",
        path, " away. To go on from this one, give ", OptionAdvice("allow-changes"), "."));
  }

  bool damaged = false;
  Versions known;
  for (const Copy& copy : copies) {
    const std::string& path = copy.manifest.path();
    if (plan.paths.count(path) > 0) {
      const absl::Status restored = BringBack(copy, options.run_dir, report);
      if (absl::IsDataLoss(restored)) {
        damaged = true;
        report.notes.push_back(absl::StrCat("passed over ", copy.dir, ": ", restored.message()));
        continue;
      }
      if (!restored.ok()) return WithContext(absl::StrCat("could not bring back ", path), restored);
      plan.paths.erase(path);
    }
    known.push_back(copy.original());
  }
  absl::c_sort(report.copied);
  report.matches = static_cast<int>(FindScriptCheckpoints(options.glob, options.disowned).size());
  if (damaged && report.matches == 0) {
    return MismatchError(
        absl::StrCat(absl::StrJoin(report.notes, "\n"), "\nno copy in ", options.mirror_dir,
                     " is whole. If it is still syncing, wait and run the command again. "
                     "To start over, use another mirror folder."));
  }
  RETURN_IF_ERROR(WriteScriptRecord(options.run_dir, kMirroredRecord, known));
  return report;
}

}  // namespace relight
