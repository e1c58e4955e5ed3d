#include "recovery/scripts/bring_back.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/address.h"
#include "base/advice.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/fs/mounts.h"
#include "checkpoint/mirror/replaced_runs.h"
#include "checkpoint/store/history.h"
#include "checkpoint/store/layout.h"
#include "checkpoint/store/mirror_folder.h"
#include "recovery/scripts/find.h"
#include "recovery/scripts/glob.h"
#include "recovery/scripts/records.h"

namespace relight {
namespace {

using Versions = std::vector<ScriptCheckpoint>;

// The versions that this directory has sent to the mirror or found there.
absl::StatusOr<Versions> KnownVersions(FileSystem& fs, const std::string& run_dir,
                                       const std::vector<ScriptCopy>& copies) {
  const auto has = [&](std::string_view name) { return fs.Stat(JoinPath(run_dir, name)).ok(); };
  if (has(kMirroredRecord)) return ReadScriptRecord(run_dir, kMirroredRecord);
  // A directory that has run without the record made the copies that its files have outgrown.
  Versions known;
  for (const ScriptCopy& copy : has(kJournalName) ? copies : std::vector<ScriptCopy>()) {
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
  const ScriptCopy* conflict = nullptr;
};

absl::StatusOr<Plan> Compare(FileSystem& fs, const pb::Options& options, const Versions& disowned,
                             const std::vector<ScriptCopy>& copies) {
  ASSIGN_OR_RETURN(const Versions known, KnownVersions(fs, options.dir(), copies));
  const bool has_any = !FindScriptCheckpoints(options.checkpoints(), disowned).empty();
  Plan plan;
  std::set<std::string> judged;
  for (const ScriptCopy& copy : copies) {
    const std::string& path = copy.manifest.path();
    if (!judged.insert(path).second) continue;
    const ScriptCheckpoint local = DescribeScriptCheckpoint(path);
    // Whatever has become of it here since was the script's or the user's doing.
    if (has_any && absl::c_linear_search(known, copy.original())) continue;
    ASSIGN_OR_RETURN(const bool same, HoldsTheSame(fs, copy, local));
    if (same) continue;
    const auto is_local = [&](const ScriptCopy& earlier) { return earlier.original() == local; };
    if (local.bytes == 0 || absl::c_linear_search(known, local) ||
        absl::c_linear_search(disowned, local) || absl::c_any_of(copies, is_local)) {
      plan.paths.insert(path);
    } else {
      plan.conflict = &copy;
    }
  }
  return plan;
}

absl::Status SetModesAndTimes(const ScriptCopy& copy, const std::string& local) {
  for (const pb::ScriptCopy::File& file : copy.manifest.files()) {
    const std::string path = local + file.suffix();
    if (file.has_mode()) chmod(path.c_str(), file.mode() & ACCESSPERMS);  // Drive refuses.
    const timespec time = absl::ToTimespec(absl::FromUnixNanos(file.modified_unix_ns()));
    const timespec times[] = {time, time};
    if (utimensat(AT_FDCWD, path.c_str(), times, 0) != 0) return absl::ErrnoToStatus(errno, path);
  }
  return absl::OkStatus();
}

absl::Status RemoveLocal(const std::string& path) {
  std::error_code error;
  std::filesystem::remove_all(path, error);
  return absl::ErrnoToStatus(error.value(), absl::StrCat("could not remove ", path));
}

// DataLoss if the copy is not whole.
absl::Status BringBack(FileSystem& fs, const ScriptCopy& copy, const std::string& run_dir,
                       ScriptMirrorReport& report) {
  const ScriptCheckpoint local = DescribeScriptCheckpoint(copy.manifest.path());
  if (copy.original() == local) return absl::OkStatus();
  if (local.bytes > 0) {
    const std::string aside = JoinPath(run_dir, kSetAsideSubdir);
    RETURN_IF_ERROR(EnsureDir(fs, aside));
    ASSIGN_OR_RETURN(ScriptCopies others, ListScriptCopies(fs, aside));
    const auto kept = AddScriptCopy(fs, local, FilesOfScriptCheckpoint, /*read_back=*/true, others);
    if (!kept.ok()) return absl::UnavailableError(kept.message());
    report.notes.push_back(absl::StrCat("another machine has gone on with ", local.path,
                                        "; this machine's is kept as ",
                                        others.finished.front().stored()));
  }
  RETURN_IF_ERROR(RestoreScriptCopy(fs, copy, AsLocalPath(local.path)));
  report.copied.push_back(local.path);
  return absl::OkStatus();
}

std::vector<ScriptCopy> CopiesThatCount(const std::string& glob, const Versions& disowned,
                                        ScriptCopies all, ScriptMirrorReport& report) {
  for (const std::string& dir : all.unfinished) {
    report.notes.push_back(absl::StrCat("passed over ", dir, ": it was never finished"));
  }
  std::vector<ScriptCopy> copies;
  for (ScriptCopy& copy : all.finished) {
    if (!GlobMatches(glob, copy.manifest.path())) {
      report.notes.push_back(absl::StrCat("passed over ", copy.dir, ": it holds ",
                                          copy.manifest.path(), ", which '", glob,
                                          "' does not match"));
    } else if (!absl::c_linear_search(disowned, copy.original())) {
      copies.push_back(std::move(copy));
    }
  }
  return copies;
}

absl::StatusOr<ScriptCopies> ListCopiesOfRun(FileSystem& fs, const pb::Options& options,
                                             const pb::History& history) {
  ASSIGN_OR_RETURN(const bool replaced, ScriptCopiesAreReplaced(fs, options.mirror(), history));
  ASSIGN_OR_RETURN(ScriptCopies all, replaced ? absl::StatusOr<ScriptCopies>(ScriptCopies())
                                              : ListScriptCopies(fs, options.mirror()));
  // A mount that dropped meanwhile looked empty, and the script would start over.
  RETURN_IF_ERROR(CheckMirror(fs, options.dir(), options.mirror(), /*starting=*/true));
  return all;
}

}  // namespace

absl::Status RestoreScriptCopy(FileSystem& fs, const ScriptCopy& copy, const std::string& path) {
  if (!copy.whole) return absl::DataLossError("a file is missing or cut short");
  const std::string folder = ParentOf(path);
  const std::string staging = JoinPath(folder, absl::StrCat(".", NameOf(path), kPartialEnding));
  RETURN_IF_ERROR(CheckMounted(fs, folder));
  RETURN_IF_ERROR(EnsureDirs(fs, folder));
  RETURN_IF_ERROR(RemoveLocal(staging));
  absl::Status fetched = FetchScriptCopy(fs, copy, staging);
  if (fetched.ok()) fetched = SetModesAndTimes(copy, staging);
  if (!fetched.ok()) {
    RemoveLocal(staging).IgnoreError();
    return fetched;
  }
  RETURN_IF_ERROR(RemoveLocal(path));
  RETURN_IF_ERROR(fs.Rename(staging, path));
  return fs.SyncDir(folder);
}

absl::StatusOr<ScriptMirrorReport> BringBackScriptCheckpoints(FileSystem& fs,
                                                              const pb::Options& options,
                                                              const pb::History& history) {
  ScriptMirrorReport report;
  ASSIGN_OR_RETURN(const Versions disowned, ReadScriptRecord(options.dir(), kDisownedRecord));
  absl::StatusOr<ScriptCopies> all = ListCopiesOfRun(fs, options, history);
  if (!all.ok()) {
    // With checkpoints of Relight's here, a run goes on without its mirror.
    if (HasCheckpoints(fs, options.dir(), "").value_or(false)) return report;
    return UnreachableMirrorError(options.dir(), all.status());
  }
  const std::vector<ScriptCopy> copies =
      CopiesThatCount(options.checkpoints(), disowned, *std::move(all), report);
  ASSIGN_OR_RETURN(Plan plan, Compare(fs, options, disowned, copies));
  if (plan.conflict != nullptr && options.allow_changes()) {
    RETURN_IF_ERROR(SetScriptCopiesAside(fs, options.mirror()));
    report.notes.push_back("the mirror's copies are now in " +
                           JoinPath(options.mirror(), kSetAsideSubdir));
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
  for (const ScriptCopy& copy : copies) {
    const std::string& path = copy.manifest.path();
    if (plan.paths.count(path) > 0) {
      const absl::Status restored = BringBack(fs, copy, options.dir(), report);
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
  report.matches = static_cast<int>(FindScriptCheckpoints(options.checkpoints(), disowned).size());
  if (damaged && report.matches == 0) {
    return MismatchError(
        absl::StrCat(absl::StrJoin(report.notes, "\n"), "\nno copy in ", options.mirror(),
                     " is whole. If it is still syncing, wait and run the command again. "
                     "To start over, use another mirror folder."));
  }
  RETURN_IF_ERROR(WriteScriptRecord(options.dir(), kMirroredRecord, known));
  return report;
}

}  // namespace relight
