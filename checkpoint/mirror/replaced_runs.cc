#include "checkpoint/mirror/replaced_runs.h"

#include <algorithm>
#include <optional>
#include <set>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/mirror/script_copies.h"
#include "checkpoint/store/frozen_sets.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/move.h"
#include "checkpoint/store/records.h"
#include "checkpoint/store/survey.h"
#include "checkpoint/store/transfer.h"

namespace relight {
namespace {

using Paths = std::vector<std::string>;

absl::StatusOr<Paths> ReplacedLineageFiles(FileSystem& fs, const std::string& mirror,
                                           const pb::History& history) {
  ASSIGN_OR_RETURN(const std::vector<HistoryFile> files, ReadHistoryFiles(fs, mirror));
  Paths paths;
  for (const HistoryFile& file : files) {
    if (file.history.ok() && Replaces(history, file.history->run_id())) paths.push_back(file.path);
  }
  return paths;
}

absl::Status CheckReadable(const Copy& copy) {
  return ErrorKindOf(copy.problem) == ErrorKind::kUnavailable ? copy.problem : absl::OkStatus();
}

// The new run may have some here already, as when its disk was full.
struct SortedCheckpoints {
  Paths old_folders;
  std::optional<int64_t> last_old_ms;  // When the last of those was written, if one can be read.
  std::set<uint64_t> old_sets;
  std::set<uint64_t> new_sets;
};

absl::StatusOr<SortedCheckpoints> SortCheckpoints(FileSystem& fs, const std::string& mirror,
                                                  const pb::History& history) {
  ASSIGN_OR_RETURN(const std::vector<Folder> folders, ReadAllCheckpointFolders(fs, mirror));
  SortedCheckpoints sorted;
  std::set<std::string> new_folders;
  for (const Copy& copy : FindCopies(fs, folders)) {
    RETURN_IF_ERROR(CheckReadable(copy));
    if (!copy.summary) continue;
    if (Replaces(history, copy.summary->state().run_id())) {
      sorted.old_sets.merge(FrozenIdsOf(*copy.summary));
      sorted.last_old_ms =
          std::max(sorted.last_old_ms.value_or(0), copy.summary->written_unix_ms());
    } else {
      sorted.new_sets.merge(FrozenIdsOf(*copy.summary));
      new_folders.insert({copy.folder.path, ParentOf(copy.tensor_path)});
    }
  }
  for (const Folder& folder : folders) {
    if (new_folders.count(folder.path) == 0) sorted.old_folders.push_back(folder.path);
  }
  return sorted;
}

struct Aside {
  std::string run;
  std::string scripts;

  std::string PathFor(const std::string& mirror, const std::string& path) const {
    return JoinPath(run, path.substr(JoinPath(mirror, "").size()));
  }
};

// Where an interrupted call has put a copy of one of `lineage_files`, or else a new place.
absl::StatusOr<Aside> FindAside(FileSystem& fs, const std::string& mirror,
                                const Paths& lineage_files) {
  const std::string dir = JoinPath(mirror, kSetAsideSubdir);
  ASSIGN_OR_RETURN(const auto taken, ListIfPresent(fs, dir));
  for (int number = 1;; ++number) {
    Aside aside{absl::StrCat(dir, "/", number), absl::StrCat(dir, "/scripts-", number)};
    if (!absl::c_linear_search(taken, NameOf(aside.run))) {
      if (!absl::c_linear_search(taken, NameOf(aside.scripts))) return aside;
      continue;
    }
    for (const std::string& file : lineage_files) {
      absl::Status found = fs.Stat(aside.PathFor(mirror, file)).status();
      if (found.ok()) return aside;
      if (!absl::IsNotFound(found)) return found;
    }
  }
}

absl::Status SetFrozenSetsAside(FileSystem& fs, const std::string& mirror, const Aside& aside,
                                const SortedCheckpoints& checkpoints) {
  ASSIGN_OR_RETURN(const std::vector<Copy> sets, Survey(fs, mirror, kFrozenSubdir));
  std::set<std::string> done;
  for (const Copy& set : sets) {
    RETURN_IF_ERROR(CheckReadable(set));
    const uint64_t id = ParseFrozenName(set.folder.name).value_or(0);
    const bool is_needed = checkpoints.new_sets.count(id) != 0 ||
                           (set.summary && set.summary->written_unix_ms() >
                                               checkpoints.last_old_ms.value_or(INT64_MAX));
    if (is_needed && checkpoints.old_sets.count(id) == 0) continue;
    for (const std::string& path : {set.folder.path, ParentOf(set.tensor_path)}) {
      if (!done.insert(path).second) continue;
      RETURN_IF_ERROR(
          (is_needed ? CopyInto : MoveInto)(fs, mirror, path, aside.PathFor(mirror, path)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> ScriptCopiesAreReplaced(FileSystem& fs, const std::string& mirror,
                                             const pb::History& history) {
  if (history.replaced_run_ids().empty()) return false;
  ASSIGN_OR_RETURN(const Paths lineage_files, ReplacedLineageFiles(fs, mirror, history));
  if (lineage_files.empty()) return false;
  // Drive may bring a file back. The new run's record is sent only once all is aside.
  ASSIGN_OR_RETURN(const auto record, ReadRunRecord(fs, mirror));
  return !record || record->run_id() != history.run_id();
}

absl::StatusOr<std::string> SetReplacedRunsAside(FileSystem& fs, const std::string& mirror,
                                                 const pb::History& history) {
  if (history.replaced_run_ids().empty()) return "";
  ASSIGN_OR_RETURN(const Paths lineage_files, ReplacedLineageFiles(fs, mirror, history));
  ASSIGN_OR_RETURN(const SortedCheckpoints checkpoints, SortCheckpoints(fs, mirror, history));
  if (lineage_files.empty() && !checkpoints.last_old_ms) return "";
  ASSIGN_OR_RETURN(const bool with_records, ScriptCopiesAreReplaced(fs, mirror, history));
  ASSIGN_OR_RETURN(const bool has_scripts, HasScriptCopies(fs, mirror));
  ASSIGN_OR_RETURN(const Aside aside, FindAside(fs, mirror, lineage_files));

  // The lineage files are copied first and removed last, so they tell the next call where to go on.
  for (const std::string& file : lineage_files)
    RETURN_IF_ERROR(CopyInto(fs, mirror, file, aside.PathFor(mirror, file)));
  RETURN_IF_ERROR(SetFrozenSetsAside(fs, mirror, aside, checkpoints));
  Paths paths = checkpoints.old_folders;
  if (with_records) {
    if (has_scripts)
      RETURN_IF_ERROR(MoveInto(fs, mirror, JoinPath(mirror, kScriptsSubdir), aside.scripts));
    for (const char* name : {kJournalName, kRunRecordName}) {
      ASSIGN_OR_RETURN(const Paths found, FindWithTwins(fs, mirror, name));
      paths.insert(paths.end(), found.begin(), found.end());
    }
  }
  paths.insert(paths.end(), lineage_files.begin(), lineage_files.end());
  for (const std::string& path : paths)
    RETURN_IF_ERROR(MoveInto(fs, mirror, path, aside.PathFor(mirror, path)));
  if (!checkpoints.old_folders.empty()) return aside.run;
  return with_records && has_scripts ? aside.scripts : "";
}

}  // namespace relight
