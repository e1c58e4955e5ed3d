#include "checkpoint/store/commit.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/fs/traits.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/move.h"
#include "checkpoint/store/safe_writes.h"

namespace relight {
namespace {

// Removes our files, and the folder if that empties it. Never follows a link.
absl::Status Erase(FileSystem& fs, const std::string& path) {
  const Folder folder = ReadFolder(fs, path);
  if (absl::IsNotFound(folder.problem)) return absl::OkStatus();
  RETURN_IF_ERROR(folder.problem);
  if (folder.is_link) return absl::OkStatus();

  const Mount mount = fs.MountOf(path);
  const auto remove = [&](const std::string& file) { return RemoveFile(fs, file, mount); };
  for (const std::string& file : folder.manifests) RETURN_IF_ERROR(remove(file));
  // A manifest that outlived its tensors would pass for a damaged checkpoint.
  if (!folder.manifests.empty() && folder.stage == Folder::kPartial) {
    RETURN_IF_ERROR(fs.SyncDir(path));
  }
  for (const std::string& file : folder.tensor_files) RETURN_IF_ERROR(remove(file));
  for (const auto& [name, file] : folder.part_files) RETURN_IF_ERROR(remove(file));
  return folder.has_other_files ? absl::OkStatus() : remove(path);
}

// Takes a folder out of the listing at once, and then erases it.
absl::Status RemoveFolder(FileSystem& fs, const Folder& folder) {
  if (folder.is_link) return absl::OkStatus();
  if (folder.has_other_files || HoldsObjects(fs.MountOf(folder.path)))
    return Erase(fs, folder.path);
  const std::string subdir = ParentOf(folder.path);
  ASSIGN_OR_RETURN(const std::string trash, UnusedPath(fs, subdir, folder.name, kTrashEnding));
  // A rename needs room, and removing is how a full disk gets some.
  if (!fs.Rename(folder.path, trash).ok()) return Erase(fs, folder.path);
  RETURN_IF_ERROR(fs.SyncDir(subdir));
  return Erase(fs, trash);
}

absl::Status Stage(FileSystem& fs, const std::string& staging, bool read_back, WriteTensors write) {
  RETURN_IF_ERROR(fs.MakeDir(staging));
  ASSIGN_OR_RETURN(const std::string manifest, write(JoinPath(staging, kTensorFileName)));
  return WriteManifest(fs, JoinPath(staging, kManifestName), manifest, read_back);
}

// Whether a folder in the way holds only an earlier save of the same state, whole or not.
absl::StatusOr<bool> MayReplace(FileSystem& fs, const Folder& folder, const Destination& to) {
  RETURN_IF_ERROR(folder.problem);
  if (folder.is_link || folder.has_other_files) return false;
  if (to.subdir == kFrozenSubdir) return true;
  for (const Copy& copy : FindCopies(fs, {folder})) {
    if (!copy.summary && !IsDamage(copy.problem)) return copy.problem;
    if (copy.summary &&
        (copy.summary->state().run_id() != to.run_id || CheckpointName(copy.id) != to.name)) {
      return false;
    }
  }
  return true;
}

// Finds the path to publish under. Whatever is there may be replaced.
absl::StatusOr<Folder> Target(FileSystem& fs, const std::string& subdir, const Destination& to) {
  for (int number = 0;; ++number) {
    Folder folder = ReadFolder(fs, JoinPath(subdir, TwinName(to.name, number)));
    if (absl::IsNotFound(folder.problem)) return folder;
    ASSIGN_OR_RETURN(const bool may_replace, MayReplace(fs, folder, to));
    if (may_replace) return folder;
  }
}

absl::Status Replace(FileSystem& fs, const std::string& staging, const Folder& old) {
  const std::string subdir = ParentOf(staging);
  ASSIGN_OR_RETURN(const std::string trash, UnusedPath(fs, subdir, old.name, kTrashEnding));
  RETURN_IF_ERROR(fs.SyncDir(subdir));  // Between the two renames, the staged copy is the only one.
  RETURN_IF_ERROR(Move(fs, old.path, trash));
  absl::Status moved = Move(fs, staging, old.path);
  if (!moved.ok()) Move(fs, trash, old.path).IgnoreError();
  return moved;
}

// For a store of objects, where the manifest alone commits. A copy that has one is not touched
// until the new one, under a twin's name, has its own.
absl::StatusOr<std::string> CommitInPlace(FileSystem& fs, const Folder& target,
                                          const Destination& to, WriteTensors write) {
  std::string path = target.path;
  if (target.manifests.empty()) {
    RETURN_IF_ERROR(Erase(fs, path));
  } else {
    ASSIGN_OR_RETURN(path, UnusedPath(fs, ParentOf(path), to.name, ""));
  }
  if (absl::Status staged = Stage(fs, path, to.in_mirror, write); !staged.ok()) {
    Erase(fs, path).IgnoreError();
    return staged;
  }
  RETURN_IF_ERROR(fs.SyncDir(ParentOf(path)));
  if (path != target.path) Erase(fs, target.path).IgnoreError();
  return path;
}

// Gives a whole copy the name that an interruption kept from it, unless another has that.
absl::Status Publish(FileSystem& fs, const Folder& folder) {
  const std::string subdir = ParentOf(folder.path);
  const std::string published = JoinPath(subdir, folder.name);
  if (!absl::IsNotFound(fs.Stat(published).status())) return absl::OkStatus();
  RETURN_IF_ERROR(fs.SyncDir(folder.path));
  RETURN_IF_ERROR(Move(fs, folder.path, published));
  return fs.SyncDir(subdir);
}

void AddFolders(const Copy& copy, std::set<std::string>& folders) {
  folders.insert({copy.folder.path, ParentOf(copy.tensor_path)});
}

}  // namespace

absl::StatusOr<std::string> UnusedPath(FileSystem& fs, const std::string& subdir,
                                       const std::string& name, std::string_view ending) {
  for (int number = 0;; ++number) {
    std::string path = JoinPath(subdir, absl::StrCat(TwinName(name, number), ending));
    const absl::Status found = fs.Stat(path).status();
    if (absl::IsNotFound(found)) return path;
    RETURN_IF_ERROR(found);
  }
}

absl::StatusOr<std::string> Commit(FileSystem& fs, const Destination& to, WriteTensors write) {
  const std::string subdir = JoinPath(to.root, to.subdir);
  RETURN_IF_ERROR(EnsureDir(fs, subdir));
  const auto through = to.in_mirror ? ParseCheckpointName(to.name) : std::nullopt;
  // Other ranks may be writing their frozen sets beside this one.
  const std::string only = to.subdir == kFrozenSubdir && !to.in_mirror ? to.name : "";
  Sweep(fs, to.root, to.subdir, through, only).IgnoreError();
  ASSIGN_OR_RETURN(const Folder target, Target(fs, subdir, to));
  if (HoldsObjects(fs.MountOf(subdir))) return CommitInPlace(fs, target, to, write);
  ASSIGN_OR_RETURN(const std::string staging, UnusedPath(fs, subdir, to.name, kPartialEnding));
  const bool replacing = target.problem.ok();

  absl::Status status = Stage(fs, staging, to.in_mirror, write);
  const bool staged = status.ok();
  if (staged) status = replacing ? Replace(fs, staging, target) : Move(fs, staging, target.path);
  if (!status.ok()) {
    // If the old copy could not be put back, the staged one stands in for it.
    const bool stands_in =
        staged && replacing && !(fs.SyncDir(subdir).ok() && fs.Stat(target.path).ok());
    if (!stands_in) Erase(fs, staging).IgnoreError();
    return status;
  }
  RETURN_IF_ERROR(fs.SyncDir(subdir));  // Until this returns, power loss can undo the rename.
  if (replacing) Sweep(fs, to.root, to.subdir, through, only).IgnoreError();
  return target.path;
}

absl::Status Sweep(FileSystem& fs, const std::string& root, std::string_view subdir,
                   const std::optional<pb::StateId>& through, std::string_view only) {
  ASSIGN_OR_RETURN(std::vector<Folder> folders, ReadUnsettledFolders(fs, root, subdir));
  const auto spared = [&](const Folder& f) {
    return (through && f.id && Newer(*f.id, *through)) || (!only.empty() && f.name != only);
  };
  folders.erase(std::remove_if(folders.begin(), folders.end(), spared), folders.end());
  const std::vector<Copy> copies = FindCopies(fs, folders);
  std::set<std::string> in_use;
  for (const Copy& copy : copies) {
    if (!copy.whole() && !IsDamage(copy.problem)) return copy.problem;
    AddFolders(copy, in_use);
  }
  absl::Status status;
  for (const Folder& folder : folders) {
    if (folder.stage == Folder::kPublished || in_use.count(folder.path) != 0) continue;
    RETURN_IF_ERROR(fs.SyncDir(ParentOf(folder.path)));  // So that its old name cannot come back.
    status.Update(Erase(fs, folder.path));
  }
  for (const Copy& copy : copies) {
    if (copy.whole() && copy.folder.stage == Folder::kPartial)
      status.Update(Publish(fs, copy.folder));
  }
  return status;
}

absl::Status RemoveCopies(FileSystem& fs, const std::vector<Copy>& copies,
                          const std::vector<bool>& kept) {
  std::set<std::string> left_alone;
  for (size_t i = 0; i < copies.size(); ++i) {
    if (kept[i]) AddFolders(copies[i], left_alone);
  }
  absl::Status status;
  for (auto copy = copies.rbegin(); copy != copies.rend(); ++copy) {
    if (left_alone.insert(copy->folder.path).second) status.Update(RemoveFolder(fs, copy->folder));
  }
  return status;
}

}  // namespace relight
