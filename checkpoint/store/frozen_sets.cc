#include "checkpoint/store/frozen_sets.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/time/time.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/store/commit.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/transfer.h"

namespace relight {
namespace {

// More than the clocks of a job's machines differ by.
constexpr absl::Duration kLongBefore = absl::Minutes(10);

uint64_t IdOf(const Folder& set) { return ParseFrozenName(set.name).value_or(0); }

// Also for a folder that has no manifest.
Copy ReadSet(FileSystem& fs, const std::string& path) {
  Copy set;
  set.folder = ReadFolder(fs, path);
  std::vector<Copy> found = FindCopies(fs, {set.folder});
  return found.empty() ? set : std::move(found.front());
}

int64_t LastWrittenMs(FileSystem& fs, const Copy& set) {
  if (set.summary) return set.summary->written_unix_ms();
  const std::vector<std::string>& files = set.folder.tensor_files;
  const auto info = fs.Stat(files.empty() ? set.folder.path : files.front());
  return info.ok() ? info->modified_unix_ms : INT64_MAX;
}

absl::StatusOr<bool> AreAll(FileSystem& fs, const std::string& root,
                            const std::vector<Copy>& copies) {
  ASSIGN_OR_RETURN(const std::vector<Folder> named, NameFolders(fs, root, kCheckpointsSubdir));
  std::set<std::string> names;
  for (const Copy& copy : copies) names.insert(copy.folder.name);
  return absl::c_all_of(named, [&](const Folder& one) { return names.count(one.name) != 0; });
}

absl::Status RemoveUnlessUsed(FileSystem& fs, const std::string& root,
                              const std::vector<Copy>& sets) {
  ASSIGN_OR_RETURN(const std::vector<Folder> folders, ReadAllCheckpointFolders(fs, root));
  std::set<uint64_t> used;
  for (const Copy& copy : FindCopies(fs, folders)) {
    if (!copy.summary) return absl::OkStatus();
    used.merge(FrozenIdsOf(*copy.summary));
  }
  std::vector<bool> kept;
  kept.reserve(sets.size());
  for (const Copy& set : sets) kept.push_back(used.count(IdOf(set.folder)) != 0);
  return RemoveCopies(fs, sets, kept);
}

}  // namespace

absl::Status RemoveUnusedFrozenSets(FileSystem& fs, const std::string& root,
                                    const std::vector<Copy>& copies, const std::vector<bool>& stays,
                                    const pb::StateId& saved) {
  std::set<uint64_t> used;
  std::set<uint64_t> released;
  int64_t taken_ms = 0;
  for (size_t i = 0; i < copies.size(); ++i) {
    if (!copies[i].summary) continue;
    (stays[i] ? used : released).merge(FrozenIdsOf(*copies[i].summary));
    if (stays[i] && SameState(copies[i].id, saved))
      taken_ms = copies[i].summary->state().taken_unix_ms();
  }
  ASSIGN_OR_RETURN(std::vector<Folder> others, NameFolders(fs, root, kFrozenSubdir));
  const auto is_used = [&](const Folder& set) { return used.count(IdOf(set)) != 0; };
  others.erase(std::remove_if(others.begin(), others.end(), is_used), others.end());
  if (others.empty()) return absl::OkStatus();

  // If not, an old set is probably of a checkpoint that is kept for good, which no save should
  // read.
  ASSIGN_OR_RETURN(const bool knows_all, AreAll(fs, root, copies));
  std::vector<Copy> due;
  for (const Folder& other : others) {
    const bool is_released = released.count(IdOf(other)) != 0;
    if (!is_released && !knows_all && !ReadFolder(fs, other.path).manifests.empty()) continue;
    Copy set = ReadSet(fs, other.path);
    if (!set.whole() && !IsDamage(set.problem)) continue;
    if (is_released || LastWrittenMs(fs, set) < taken_ms - absl::ToInt64Milliseconds(kLongBefore))
      due.push_back(std::move(set));
  }
  return due.empty() ? absl::OkStatus() : RemoveUnlessUsed(fs, root, due);
}

absl::StatusOr<std::vector<Folder>> ReadAllCheckpointFolders(FileSystem& fs,
                                                             const std::string& root) {
  ASSIGN_OR_RETURN(const auto subdirs, FindWithTwins(fs, root, kCheckpointsSubdir));
  std::vector<Folder> folders;
  for (const std::string& subdir : subdirs) {
    ASSIGN_OR_RETURN(const auto names, fs.List(subdir));
    for (const std::string& name : names) {
      Folder folder = ReadFolder(fs, JoinPath(subdir, name));
      if (folder.id || !folder.manifests.empty()) folders.push_back(std::move(folder));
    }
  }
  return folders;
}

}  // namespace relight
