#include "checkpoint/fs/files.h"

#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/fs/traits.h"

namespace relight {
namespace {

std::string_view WithoutLastSlashes(std::string_view path) {
  while (path.size() > 1 && path.back() == '/') path.remove_suffix(1);
  return path;
}

}  // namespace

std::string JoinPath(std::string_view dir, std::string_view name) {
  return absl::StrCat(dir, dir.empty() || dir.back() == '/' ? "" : "/", name);
}

std::string ParentOf(std::string_view path) {
  path = WithoutLastSlashes(path);
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(WithoutLastSlashes(path.substr(0, slash + 1)));
}

std::string NameOf(std::string_view path) {
  path = WithoutLastSlashes(path);
  return std::string(path.substr(path.rfind('/') + 1));
}

bool IsWithin(std::string_view path, std::string_view dir) {
  return absl::StartsWith(JoinPath(path, ""), JoinPath(dir, ""));
}

absl::Status WithContext(std::string_view context, const absl::Status& status) {
  absl::Status result(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload(
      [&](std::string_view type, const absl::Cord& payload) { result.SetPayload(type, payload); });
  return result;
}

absl::Status EnsureDir(FileSystem& fs, const std::string& dir) {
  if (absl::Status made = fs.MakeDir(dir); !made.ok()) {
    const auto info = fs.Stat(dir);
    if (!info.ok()) return made;
    if (!info->is_directory) return absl::FailedPreconditionError(dir + " is not a folder");
  }
  // Also if it was there: whoever made it may have died before this point.
  return fs.SyncDir(ParentOf(dir));
}

absl::Status EnsureDirs(FileSystem& fs, const std::string& dir) {
  const auto info = fs.Stat(dir);
  if (info.ok() && info->is_directory) return absl::OkStatus();
  const std::string parent = ParentOf(dir);
  if (absl::IsNotFound(info.status()) && parent != dir) RETURN_IF_ERROR(EnsureDirs(fs, parent));
  return EnsureDir(fs, dir);
}

absl::StatusOr<std::vector<std::string>> ListIfPresent(FileSystem& fs, const std::string& dir) {
  auto names = fs.List(dir);
  if (absl::IsNotFound(names.status())) return std::vector<std::string>();
  return names;
}

absl::StatusOr<std::string> ReadWholeFile(FileSystem& fs, const std::string& path,
                                          uint64_t max_bytes) {
  ASSIGN_OR_RETURN(const auto file, fs.Open(path));
  if (file->size() > max_bytes) {
    return absl::DataLossError(absl::StrCat(path, " has ", FormatBytes(file->size()),
                                            ", and the limit is ", FormatBytes(max_bytes)));
  }
  std::string bytes(file->size(), '\0');
  RETURN_IF_ERROR(file->Read(0, absl::MakeSpan(bytes)));
  return bytes;
}

absl::Status WriteWholeFile(FileSystem& fs, const std::string& path, std::string_view bytes) {
  ASSIGN_OR_RETURN(const auto file, fs.Create(path, bytes.size()));
  RETURN_IF_ERROR(file->Append(bytes));
  return file->SyncAndClose();
}

absl::Status ReplaceFile(FileSystem& fs, const std::string& path, std::string_view bytes) {
  if (IsAddress(path)) return WriteWholeFile(fs, path, bytes);
  const std::string partial = path + ".partial";
  absl::Status status = WriteWholeFile(fs, partial, bytes);
  if (status.ok()) status = fs.Rename(partial, path);
  if (status.ok()) return fs.SyncDir(ParentOf(path));
  (HoldsObjects(fs.MountOf(path)) ? fs.Remove(partial) : TruncateAndRemove(fs, partial))
      .IgnoreError();
  if (!absl::IsUnimplemented(status)) return status;
  // A mount that cannot rename a file is one of a bucket, where a file appears whole. Mountpoint
  // overwrites only if it was told that it may.
  status = WriteWholeFile(fs, path, bytes);
  if (!absl::IsPermissionDenied(status) || !fs.Remove(path).ok()) return status;
  return WriteWholeFile(fs, path, bytes);
}

absl::Status TruncateAndRemove(FileSystem& fs, const std::string& path) {
  const auto info = fs.Stat(path);
  if (info.ok() && !info->is_directory && !info->has_other_names && info->size > 0) {
    WriteWholeFile(fs, path, "").IgnoreError();  // A read-only file can still be removed.
  }
  const absl::Status removed = fs.Remove(path);
  return absl::IsNotFound(removed) ? absl::OkStatus() : removed;
}

}  // namespace relight
