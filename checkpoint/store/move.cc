#include "checkpoint/store/move.h"

#include <algorithm>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "base/address.h"
#include "base/status_macros.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/block_io.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/fs/rclone/stores.h"
#include "checkpoint/store/layout.h"
#include "checkpoint/store/safe_writes.h"

namespace relight {
namespace {

absl::StatusOr<std::vector<std::string>> ListManifestsLast(FileSystem& fs, const std::string& dir) {
  ASSIGN_OR_RETURN(std::vector<std::string> names, ListIfPresent(fs, dir));
  absl::c_stable_partition(
      names, [](const std::string& name) { return WithoutTwinMark(name) != kManifestName; });
  return names;
}

absl::Status CopyBytes(FileSystem& fs, const std::string& from, const std::string& to) {
  ASSIGN_OR_RETURN(const auto source, fs.Open(from));
  return WriteAndSync(fs, to, source->size(), /*read_back=*/false, [&](WritableFile& target) {
    fs.CopyMode(from, to);
    std::string block;
    for (uint64_t offset = 0; offset < source->size(); offset += block.size()) {
      block.resize(std::min<uint64_t>(kBlockBytes, source->size() - offset));
      RETURN_IF_ERROR(source->Read(offset, absl::MakeSpan(block)));
      RETURN_IF_ERROR(target.Append(block));
    }
    return absl::OkStatus();
  });
}

// With `is_copy`, `to` is known to be a copy of `from`, so only what it lacks is written.
absl::Status CopyTree(FileSystem& fs, const std::string& from, const std::string& to,
                      bool is_copy = false) {
  ASSIGN_OR_RETURN(const FileInfo info, fs.Stat(from));
  if (info.is_directory) {
    RETURN_IF_ERROR(EnsureDir(fs, to));
    fs.CopyMode(from, to);
    ASSIGN_OR_RETURN(const auto names, ListManifestsLast(fs, from));
    for (const std::string& name : names) {
      RETURN_IF_ERROR(CopyTree(fs, JoinPath(from, name), JoinPath(to, name), is_copy));
    }
  } else if (const auto copy = fs.Stat(to); !is_copy || !copy.ok() || copy->size != info.size) {
    RETURN_IF_ERROR(IsAddress(from) ? CopyObject(from, to) : CopyBytes(fs, from, to));
  }
  return fs.SyncDir(ParentOf(to));
}

// A file's bytes, or a folder's manifest, which is written last and has the rest's checksums.
absl::StatusOr<std::string> ReadIdentity(FileSystem& fs, const std::string& path) {
  ASSIGN_OR_RETURN(const FileInfo info, fs.Stat(path));
  if (!info.is_directory) return ReadWholeFile(fs, path, kMaxRecordBytes);
  ASSIGN_OR_RETURN(const auto names, ListManifestsLast(fs, path));
  if (names.empty() || WithoutTwinMark(names.back()) != kManifestName) return "";
  return ReadWholeFile(fs, JoinPath(path, names.back()), kMaxRecordBytes);
}

struct Place {
  std::string path;
  enum { kFree, kCutShort, kCopied } state;
};

// `to`, or a twin's name if something other than a copy of `from` has that.
absl::StatusOr<Place> FindPlace(FileSystem& fs, const std::string& from, const std::string& to) {
  for (int number = 0;; ++number) {
    const std::string path = JoinPath(ParentOf(to), TwinName(NameOf(to), number));
    if (absl::IsNotFound(fs.Stat(path).status())) return Place{path, Place::kFree};
    ASSIGN_OR_RETURN(const std::string original, ReadIdentity(fs, from));
    ASSIGN_OR_RETURN(const std::string there, ReadIdentity(fs, path));
    if (!there.empty() && there == original) return Place{path, Place::kCopied};
    if (absl::StartsWith(original, there)) return Place{path, Place::kCutShort};
  }
}

absl::Status RemoveTreeOn(const Mount& mount, FileSystem& fs, const std::string& path) {
  const absl::StatusOr<FileInfo> info = fs.Stat(path);
  if (info.ok() && info->is_directory && !info->has_other_names) {
    ASSIGN_OR_RETURN(const auto names, ListManifestsLast(fs, path));
    for (auto name = names.rbegin(); name != names.rend(); ++name) {
      RETURN_IF_ERROR(RemoveTreeOn(mount, fs, JoinPath(path, *name)));
    }
  }
  return RemoveFile(fs, path, mount);
}

}  // namespace

absl::Status Move(FileSystem& fs, const std::string& from, const std::string& to) {
  absl::Status renamed = fs.Rename(from, to);
  if (!absl::IsUnimplemented(renamed)) return renamed;
  const absl::Status taken = fs.Stat(to).status();
  if (!absl::IsNotFound(taken))
    return taken.ok() ? absl::AlreadyExistsError(to + " exists") : taken;
  RETURN_IF_ERROR(fs.SyncDir(ParentOf(from)));  // It stands in until the copy is whole.
  absl::Status copied = CopyTree(fs, from, to);
  if (copied.ok()) return RemoveTree(fs, from);
  RemoveTree(fs, to).IgnoreError();
  return copied;
}

absl::Status MoveDurably(FileSystem& fs, const std::string& root, const std::string& from,
                         const std::string& to) {
  RETURN_IF_ERROR(EnsureDirsBelow(fs, root, ParentOf(to)));
  RETURN_IF_ERROR(Move(fs, from, to));
  RETURN_IF_ERROR(fs.SyncDir(ParentOf(to)));
  return fs.SyncDir(ParentOf(from));
}

absl::Status CopyInto(FileSystem& fs, const std::string& root, const std::string& from,
                      const std::string& to) {
  RETURN_IF_ERROR(EnsureDirsBelow(fs, root, ParentOf(to)));
  ASSIGN_OR_RETURN(const Place place, FindPlace(fs, from, to));
  return CopyTree(fs, from, place.path, place.state == Place::kCopied);
}

absl::Status MoveInto(FileSystem& fs, const std::string& root, const std::string& from,
                      const std::string& to) {
  ASSIGN_OR_RETURN(const Place place, FindPlace(fs, from, to));
  if (place.state == Place::kFree) return MoveDurably(fs, root, from, place.path);
  RETURN_IF_ERROR(CopyTree(fs, from, place.path, place.state == Place::kCopied));
  RETURN_IF_ERROR(RemoveTree(fs, from));
  return fs.SyncDir(ParentOf(from));
}

absl::Status RemoveTree(FileSystem& fs, const std::string& path) {
  return RemoveTreeOn(fs.MountOf(path), fs, path);
}

}  // namespace relight
