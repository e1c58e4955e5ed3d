#include "checkpoint/mirror/replaced_runs.h"

#include <algorithm>
#include <optional>
#include <set>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/advice.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/mirror/replaced_mark.h"
#include "checkpoint/mirror/script_copies.h"
#include "checkpoint/store/frozen_sets.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/move.h"
#include "checkpoint/store/records.h"
#include "checkpoint/store/safe_writes.h"
#include "checkpoint/store/survey.h"
#include "checkpoint/store/transfer.h"

namespace relight {
namespace {

// The run's name comes from a file, so it must not steer the path.
std::string AsideOf(const std::string& mirror, const std::string& run_id) {
  return JoinPath(JoinPath(mirror, kSetAsideSubdir), RunTag(run_id));
}

std::string PathAside(const std::string& mirror, const std::string& run_id,
                      const std::string& path) {
  return JoinPath(AsideOf(mirror, run_id), path.substr(JoinPath(mirror, "").size()));
}

absl::Status MoveAside(FileSystem& fs, const std::string& mirror, const std::string& run_id,
                       const std::string& path) {
  return MoveInto(fs, mirror, path, PathAside(mirror, run_id, path));
}

// On some mounts a file is emptied before it is removed.
bool HasLostManifest(FileSystem& fs, const Folder& folder) {
  const auto is_empty = [&](const std::string& path) {
    const absl::StatusOr<FileInfo> info = fs.Stat(path);
    return info.ok() && info->size == 0;
  };
  return folder.problem.ok() && absl::c_all_of(folder.manifests, is_empty);
}

bool IsWhole(FileSystem& fs, const std::string& path) {
  const std::vector<Copy> copies = FindCopies(fs, {ReadFolder(fs, path)});
  return !copies.empty() && copies.front().whole();
}

// Whether `path` is what a killed move has left. A move removes the manifest first.
bool WasMoved(FileSystem& fs, const std::string& mirror, const std::string& run_id,
              const std::string& path) {
  const std::string manifest = JoinPath(PathAside(mirror, run_id, path), kManifestName);
  return HasLostManifest(fs, ReadFolder(fs, path)) &&
         fs.Stat(manifest).value_or(FileInfo()).size > 0;
}

absl::StatusOr<std::vector<HistoryFile>> ReplacedLineages(FileSystem& fs, const std::string& mirror,
                                                          const pb::History& history) {
  std::vector<HistoryFile> replaced;
  if (history.replaced_run_ids().empty()) return replaced;
  ASSIGN_OR_RETURN(const std::vector<HistoryFile> files, ReadHistoryFiles(fs, mirror));
  for (const HistoryFile& file : files) {
    if (file.history.ok() && Replaces(history, file.history->run_id())) replaced.push_back(file);
  }
  return replaced;
}

const std::string& RunOf(const Copy& copy) { return copy.summary->state().run_id(); }

absl::Status CheckReadable(const std::vector<Copy>& copies) {
  for (const Copy& copy : copies) {
    if (ErrorKindOf(copy.problem) == ErrorKind::kUnavailable) return copy.problem;
  }
  return absl::OkStatus();
}

// The mirror's checkpoints, which may be those of several runs.
class Checkpoints {
 public:
  Checkpoints(FileSystem& fs, const std::string& mirror, const pb::History& history)
      : fs_(fs), mirror_(mirror), history_(history) {}

  absl::Status Read() {
    ASSIGN_OR_RETURN(folders_, ReadAllCheckpointFolders(fs_, mirror_));
    const std::vector<Copy> copies = FindCopies(fs_, folders_);
    RETURN_IF_ERROR(CheckReadable(copies));
    for (auto copy = copies.rbegin(); copy != copies.rend(); ++copy) {
      if (!copy->summary) continue;
      copies_.push_back(*copy);
      if (!Replaces(history_, RunOf(*copy)))
        done_.insert({copy->folder.path, ParentOf(copy->tensor_path)});
    }
    ASSIGN_OR_RETURN(sets_, Survey(fs_, mirror_, kFrozenSubdir));
    return CheckReadable(sets_);
  }

  // Those with a manifest, oldest first.
  const std::vector<Copy>& copies() const { return copies_; }
  bool IsDue(const Copy& copy) const { return done_.count(copy.folder.path) == 0; }

  absl::Status SetAside(const Copy& copy) {
    // These go first: retention deletes a set that no checkpoint beside it needs.
    for (const Copy& set : sets_) {
      const uint64_t id = ParseFrozenName(set.folder.name).value_or(0);
      if (FrozenIdsOf(*copy.summary).count(id) == 0 || HasLostManifest(fs_, set.folder)) continue;
      const bool moves = IsOnlyFor(RunOf(copy), set, id);
      // The new run may have sent it again, with a manifest of its own.
      if (!moves && IsWhole(fs_, PathAside(mirror_, RunOf(copy), set.folder.path))) continue;
      for (const std::string& path : {set.folder.path, ParentOf(set.tensor_path)}) {
        const std::string to = PathAside(mirror_, RunOf(copy), path);
        if (done_.insert(to).second)
          RETURN_IF_ERROR((moves ? MoveInto : CopyInto)(fs_, mirror_, path, to));
      }
    }
    for (const std::string& path : {copy.folder.path, ParentOf(copy.tensor_path)}) {
      if (done_.insert(path).second) RETURN_IF_ERROR(MoveAside(fs_, mirror_, RunOf(copy), path));
    }
    return absl::OkStatus();
  }

  // The folders that name no run would pass for damaged checkpoints of the new one.
  absl::Status ClearTheRest(const std::vector<HistoryFile>& lineages) {
    for (const Folder& folder : folders_) {
      if (done_.count(folder.path) != 0) continue;
      const auto has_it = [&](const HistoryFile& file) {
        return WasMoved(fs_, mirror_, file.history->run_id(), folder.path);
      };
      RETURN_IF_ERROR(!folder.has_other_files && absl::c_any_of(lineages, has_it)
                          ? RemoveTree(fs_, folder.path)
                          : MoveAside(fs_, mirror_, lineages[0].history->run_id(), folder.path));
    }
    return absl::OkStatus();
  }

 private:
  // A set that is newer than the run's checkpoints may be for one that is on its way.
  bool IsOnlyFor(const std::string& run_id, const Copy& set, uint64_t id) const {
    int64_t last_ms = 0;
    for (const Copy& copy : copies_) {
      if (RunOf(copy) == run_id) {
        last_ms = std::max(last_ms, copy.summary->written_unix_ms());
      } else if (FrozenIdsOf(*copy.summary).count(id) != 0) {
        return false;
      }
    }
    return !set.summary || set.summary->written_unix_ms() <= last_ms;
  }

  FileSystem& fs_;
  const std::string& mirror_;
  const pb::History& history_;
  std::vector<Folder> folders_;
  std::vector<Copy> copies_;
  std::vector<Copy> sets_;
  std::set<std::string> done_;  // Checkpoints that have moved or stay, and the sets' new paths.
};

absl::Status MarkScriptCopies(FileSystem& fs, const std::string& mirror, const pb::History& history,
                              const std::string& run_id) {
  ASSIGN_OR_RETURN(const bool has_any, HasScriptCopies(fs, mirror));
  if (!has_any) return absl::OkStatus();
  const std::string subdir = JoinPath(mirror, kScriptsSubdir);
  ASSIGN_OR_RETURN(const std::vector<std::string> names, fs.List(subdir));
  for (const std::string& name : names) {
    if (!absl::StartsWith(name, "copy-") || absl::StrContains(name, '.')) continue;
    const std::string mark = JoinPath(subdir, absl::StrCat(name, kReplacedMarkEnding));
    const absl::StatusOr<std::string> marked = ReadWholeFile(fs, mark, kMaxRecordBytes);
    if (!absl::IsNotFound(marked.status())) RETURN_IF_ERROR(marked.status());
    // A mark that names no run was cut short.
    if (!marked.ok() || !Replaces(history, *marked)) RETURN_IF_ERROR(ReplaceFile(fs, mark, run_id));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckNotReplaced(FileSystem& fs, const std::string& mirror,
                              const pb::History& history) {
  ASSIGN_OR_RETURN(const std::vector<HistoryFile> files, ReadHistoryFiles(fs, mirror));
  const auto replaces_it = [&](const HistoryFile& file) {
    return file.history.ok() && Replaces(*file.history, history.run_id());
  };
  if (absl::c_none_of(files, replaces_it)) return absl::OkStatus();
  return MismatchError(absl::StrCat("another command has replaced this run in ", mirror, " with ",
                                    OptionAdvice("fresh"),
                                    ". To keep this run, give it a mirror of its own."));
}

absl::StatusOr<bool> HasReplacedRuns(FileSystem& fs, const std::string& mirror,
                                     const pb::History& history) {
  ASSIGN_OR_RETURN(const auto lineages, ReplacedLineages(fs, mirror, history));
  return !lineages.empty();
}

absl::StatusOr<bool> ScriptCopiesAreReplaced(FileSystem& fs, const std::string& mirror,
                                             const pb::History& history) {
  ASSIGN_OR_RETURN(const bool has_any, HasReplacedRuns(fs, mirror, history));
  if (!has_any) return false;
  // The new run's record is sent once the old copies are marked, and before any of its own.
  ASSIGN_OR_RETURN(const auto record, ReadRunRecord(fs, mirror));
  return !record || record->run_id() != history.run_id();
}

absl::Status PrepareForNewRecord(FileSystem& fs, const std::string& mirror,
                                 const pb::History& history) {
  ASSIGN_OR_RETURN(const auto lineages, ReplacedLineages(fs, mirror, history));
  if (lineages.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto record, ReadRunRecord(fs, mirror));
  if (!record) return MarkScriptCopies(fs, mirror, history, lineages[0].history->run_id());
  if (record->run_id() == history.run_id()) return absl::OkStatus();
  // The old run resumes without it. The new one needs its own, to keep other experiments out.
  const std::string aside = AsideOf(mirror, record->run_id());
  if (EnsureDirsBelow(fs, mirror, aside).ok()) WriteRunRecord(fs, aside, *record).IgnoreError();
  return MarkScriptCopies(fs, mirror, history, record->run_id());
}

absl::Status SetReplacedCheckpointsAside(FileSystem& fs, const std::string& root,
                                         const pb::History& history, const std::string& name) {
  Checkpoints checkpoints(fs, root, history);
  RETURN_IF_ERROR(checkpoints.Read());
  for (const Copy& copy : checkpoints.copies()) {
    if ((name.empty() || copy.folder.name == name) && checkpoints.IsDue(copy))
      RETURN_IF_ERROR(checkpoints.SetAside(copy));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> SetReplacedRunsAside(FileSystem& fs, const std::string& mirror,
                                                 const pb::History& history, absl::Time deadline) {
  ASSIGN_OR_RETURN(const auto lineages, ReplacedLineages(fs, mirror, history));
  Checkpoints checkpoints(fs, mirror, history);
  RETURN_IF_ERROR(checkpoints.Read());
  std::string aside;
  for (const Copy& copy : checkpoints.copies()) {
    if (!checkpoints.IsDue(copy)) continue;
    if (!aside.empty() && absl::Now() > deadline) return "";
    RETURN_IF_ERROR(checkpoints.SetAside(copy));
    aside = AsideOf(mirror, RunOf(copy));
  }
  if (lineages.empty()) return aside;

  RETURN_IF_ERROR(checkpoints.ClearTheRest(lineages));
  ASSIGN_OR_RETURN(const auto journals, FindWithTwins(fs, mirror, kJournalName));
  for (const std::string& path : journals)
    RETURN_IF_ERROR(MoveAside(fs, mirror, lineages[0].history->run_id(), path));
  for (const HistoryFile& file : lineages) {
    const std::string folder = AsideOf(mirror, file.history->run_id());
    RETURN_IF_ERROR(MoveAside(fs, mirror, file.history->run_id(), file.path));
    if (aside.empty() && fs.Stat(JoinPath(folder, kCheckpointsSubdir)).ok()) aside = folder;
  }
  return aside;
}

absl::StatusOr<std::string> SetReplacedScriptCopiesAside(FileSystem& fs, const std::string& mirror,
                                                         const pb::History& history,
                                                         absl::Time deadline) {
  if (history.replaced_run_ids().empty()) return "";
  ASSIGN_OR_RETURN(const bool has_any, HasScriptCopies(fs, mirror));
  if (!has_any) return "";
  const std::string subdir = JoinPath(mirror, kScriptsSubdir);
  ASSIGN_OR_RETURN(const std::vector<std::string> names, fs.List(subdir));
  std::string aside;
  for (const std::string& name : names) {
    std::string_view copy = name;
    if (!absl::StartsWith(copy, "copy-") || !absl::ConsumeSuffix(&copy, kReplacedMarkEnding))
      continue;
    const std::string mark = JoinPath(subdir, name);
    if (absl::c_linear_search(names, copy)) {
      if (!aside.empty() && absl::Now() > deadline) return "";
      ASSIGN_OR_RETURN(const std::string run_id, ReadWholeFile(fs, mark, kMaxRecordBytes));
      const std::string path = JoinPath(subdir, copy);
      RETURN_IF_ERROR(WasMoved(fs, mirror, run_id, path) ? RemoveTree(fs, path)
                                                         : MoveAside(fs, mirror, run_id, path));
      aside = AsideOf(mirror, run_id);
    }
    RETURN_IF_ERROR(RemoveTree(fs, mark));
  }
  return aside;
}

}  // namespace relight
