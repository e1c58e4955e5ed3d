#include "recovery/scripts/copies.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/crc/crc32c.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/fs/mounts.h"

namespace relight::scripts {
namespace {

constexpr uint64_t kLargestManifest = 64 << 20;
constexpr uint64_t kBlockBytes = 1 << 20;

std::string Root(const std::string& mirror_dir) { return JoinPath(mirror_dir, "scripts"); }
std::string ManifestPath(const std::string& dir) { return JoinPath(dir, "manifest.pb"); }

// Drive and its like have no modes, and refuse the call.
void SetMode(const std::string& path, mode_t mode) { chmod(path.c_str(), mode & ACCESSPERMS); }

mode_t ModeOf(const std::string& path) {
  struct stat info{};
  return stat(path.c_str(), &info) == 0 ? info.st_mode & ACCESSPERMS : S_IRWXU;
}

// Makes the folders from `to` down to the file at `to` + `suffix`, with the modes of `from`'s.
absl::Status CopyFolders(const std::string& from, const std::string& to, std::string_view suffix) {
  RETURN_IF_ERROR(EnsureDirs(RealFileSystem(), ParentOf(to)));
  for (size_t end = suffix.find('/'); end != std::string::npos; end = suffix.find('/', end + 1)) {
    const std::string folder = absl::StrCat(to, suffix.substr(0, end));
    if (RealFileSystem().Stat(folder).ok()) continue;
    RETURN_IF_ERROR(EnsureDir(RealFileSystem(), folder));
    SetMode(folder, ModeOf(absl::StrCat(from, suffix.substr(0, end))) | S_IRWXU);
  }
  return absl::OkStatus();
}

std::string StoredPath(const Copy& copy, const pb::ScriptCopy::File& file) {
  return copy.stored() + file.suffix();
}

bool IsSound(const pb::ScriptCopy& manifest) {
  uint64_t size = 0;
  for (const pb::ScriptCopy::File& file : manifest.files()) {
    const std::string inside = file.suffix() + "/";
    if (inside[0] != '/' || absl::StrContains(inside, "/../") || absl::StrContains(inside, '\0')) {
      return false;
    }
    size += file.size();
  }
  return size > 0 && size == manifest.size();
}

// Gives the first `size` bytes of a file to `target`, if any, and returns their checksum.
absl::StatusOr<uint32_t> ReadBytes(const std::string& from, uint64_t size, WritableFile* target) {
  ASSIGN_OR_RETURN(const auto source, RealFileSystem().Open(from));
  absl::crc32c_t crc{0};
  std::string block;
  for (uint64_t offset = 0; offset < size; offset += block.size()) {
    block.resize(std::min(kBlockBytes, size - offset));
    RETURN_IF_ERROR(source->Read(offset, absl::MakeSpan(block)));
    crc = absl::ExtendCrc32c(crc, block);
    if (target != nullptr) RETURN_IF_ERROR(target->Append(block));
  }
  return static_cast<uint32_t>(crc);
}

// Copies one file of the checkpoint at `from` durably, and returns its checksum.
absl::StatusOr<uint32_t> CopyFile(const std::string& from, const std::string& to,
                                  const pb::ScriptCopy::File& file) {
  FileSystem& fs = RealFileSystem();
  const std::string source = from + file.suffix();
  const std::string path = to + file.suffix();
  RETURN_IF_ERROR(CopyFolders(from, to, file.suffix()));
  ASSIGN_OR_RETURN(const auto target, fs.Create(path, file.size()));
  SetMode(path, file.has_mode() ? file.mode() : ModeOf(source));
  ASSIGN_OR_RETURN(const uint32_t crc, ReadBytes(source, file.size(), target.get()));
  RETURN_IF_ERROR(target->SyncAndClose());
  RETURN_IF_ERROR(fs.SyncDir(ParentOf(path)));
  return crc;
}

absl::Status FillCopy(const ScriptCheckpoint& checkpoint, Copy& copy) {
  pb::ScriptCopy& manifest = copy.manifest;
  manifest.set_path(checkpoint.path);
  manifest.set_modified_unix_ns(checkpoint.modified_ns);
  manifest.set_size(checkpoint.bytes);
  const std::vector<ScriptCheckpoint> originals = FilesOfScriptCheckpoint(checkpoint.path);
  absl::Status copied;
  for (const ScriptCheckpoint& original : originals) {
    pb::ScriptCopy::File& file = *manifest.add_files();
    file.set_suffix(original.path.substr(checkpoint.path.size()));
    file.set_size(original.bytes);
    file.set_modified_unix_ns(original.modified_ns);
    file.set_mode(ModeOf(original.path));
    const absl::StatusOr<uint32_t> crc = CopyFile(checkpoint.path, copy.stored(), file);
    copied = crc.status();
    if (!copied.ok()) break;
    file.set_crc32c(*crc);
  }
  if (FilesOfScriptCheckpoint(checkpoint.path) != originals ||
      !(DescribeScriptCheckpoint(checkpoint.path) == checkpoint)) {
    return absl::AbortedError(absl::StrCat(checkpoint.path, " changed while it was copied"));
  }
  RETURN_IF_ERROR(copied);
  RETURN_IF_ERROR(
      WriteWholeFile(RealFileSystem(), ManifestPath(copy.dir), manifest.SerializeAsString()));
  return RealFileSystem().SyncDir(copy.dir);
}

absl::Status Fetch(const Copy& copy, const std::string& to) {
  if (!LooksWhole(copy)) return absl::DataLossError("a file is missing or cut short");
  for (const pb::ScriptCopy::File& file : copy.manifest.files()) {
    const std::string target = to + file.suffix();
    ASSIGN_OR_RETURN(const uint32_t crc, CopyFile(copy.stored(), to, file));
    if (crc != file.crc32c()) {
      return absl::DataLossError(absl::StrCat(StoredPath(copy, file), " has the wrong checksum"));
    }
    const timespec time = absl::ToTimespec(absl::FromUnixNanos(file.modified_unix_ns()));
    const timespec times[] = {time, time};
    if (utimensat(AT_FDCWD, target.c_str(), times, 0) != 0)
      return absl::ErrnoToStatus(errno, target);
  }
  return absl::OkStatus();
}

absl::Status RemoveTree(const std::string& path) {
  std::error_code error;
  std::filesystem::remove_all(path, error);
  return absl::ErrnoToStatus(error.value(), absl::StrCat("could not remove ", path));
}

}  // namespace

std::string Copy::stored() const { return absl::StrCat(dir, "/files/", NameOf(manifest.path())); }

absl::StatusOr<Copies> ListCopies(const std::string& mirror_dir) {
  FileSystem& fs = RealFileSystem();
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListIfPresent(fs, Root(mirror_dir)));
  Copies copies;
  for (const std::string& name : names) {
    std::string_view digits = name;
    uint32_t number = 0;
    if (!absl::ConsumePrefix(&digits, "copy-") || !absl::SimpleAtoi(digits, &number)) continue;
    copies.last_number = std::max<int64_t>(copies.last_number, number);
    Copy copy{JoinPath(Root(mirror_dir), name), {}};
    const absl::StatusOr<std::string> bytes =
        ReadWholeFile(fs, ManifestPath(copy.dir), kLargestManifest);
    if (bytes.ok() && copy.manifest.ParseFromString(*bytes) && IsSound(copy.manifest)) {
      copies.finished.insert(copies.finished.begin(), std::move(copy));
    } else if (bytes.ok() || absl::IsNotFound(bytes.status()) || absl::IsDataLoss(bytes.status())) {
      copies.unfinished.push_back(copy.dir);
    } else {
      return bytes.status();  // The copy may be sound, and must not be taken for debris.
    }
  }
  return copies;
}

bool LooksWhole(const Copy& copy) {
  return absl::c_all_of(copy.manifest.files(), [&](const pb::ScriptCopy::File& file) {
    const absl::StatusOr<FileInfo> info = RealFileSystem().Stat(StoredPath(copy, file));
    return info.ok() && info->size == file.size();
  });
}

absl::StatusOr<bool> HoldsTheSame(const Copy& copy, const ScriptCheckpoint& checkpoint) {
  if (copy.original() == checkpoint) return true;
  if (copy.manifest.size() != checkpoint.bytes) return false;
  for (const pb::ScriptCopy::File& file : copy.manifest.files()) {
    const std::string path = checkpoint.path + file.suffix();
    if (DescribeScriptCheckpoint(path).bytes != file.size()) return false;
    if (file.size() == 0) continue;
    ASSIGN_OR_RETURN(const uint32_t crc, ReadBytes(path, file.size(), nullptr));
    if (crc != file.crc32c()) return false;
  }
  return true;
}

absl::StatusOr<Copy> WriteCopy(const ScriptCheckpoint& checkpoint, const std::string& mirror_dir,
                               int64_t number) {
  RETURN_IF_ERROR(CheckMounted(RealFileSystem(), mirror_dir));
  RETURN_IF_ERROR(EnsureDir(RealFileSystem(), mirror_dir));
  Copy copy{absl::StrCat(Root(mirror_dir), "/copy-", absl::Dec(number, absl::kZeroPad6)), {}};
  absl::Status filled = FillCopy(checkpoint, copy);
  if (filled.ok()) return copy;
  RemoveCopy(copy.dir).IgnoreError();
  return filled;
}

absl::Status RestoreCopy(const Copy& copy, const std::string& path) {
  FileSystem& fs = RealFileSystem();
  const std::string staging = JoinPath(ParentOf(path), "." + NameOf(path) + ".partial");
  RETURN_IF_ERROR(CheckMounted(fs, ParentOf(path)));
  RETURN_IF_ERROR(RemoveTree(staging));
  if (absl::Status fetched = Fetch(copy, staging); !fetched.ok()) {
    RemoveTree(staging).IgnoreError();
    return fetched;
  }
  RETURN_IF_ERROR(RemoveTree(path));
  RETURN_IF_ERROR(fs.Rename(staging, path));
  return fs.SyncDir(ParentOf(path));
}

absl::Status SetCopiesAside(const std::string& mirror_dir) {
  FileSystem& fs = RealFileSystem();
  if (!fs.Stat(Root(mirror_dir)).ok()) return absl::OkStatus();
  const std::string aside = JoinPath(mirror_dir, "set-aside");
  RETURN_IF_ERROR(EnsureDir(fs, aside));
  int number = 1;
  while (fs.Stat(absl::StrCat(aside, "/scripts-", number)).ok()) ++number;
  RETURN_IF_ERROR(fs.Rename(Root(mirror_dir), absl::StrCat(aside, "/scripts-", number)));
  RETURN_IF_ERROR(fs.SyncDir(aside));
  return fs.SyncDir(mirror_dir);
}

absl::Status RemoveCopy(const std::string& dir) {
  RETURN_IF_ERROR(TruncateAndRemove(RealFileSystem(), ManifestPath(dir)));
  std::error_code error;
  std::vector<std::string> files;
  for (std::filesystem::recursive_directory_iterator entry(dir, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->is_regular_file(error)) files.push_back(entry->path());
  }
  for (const std::string& file : files) RETURN_IF_ERROR(TruncateAndRemove(RealFileSystem(), file));
  return RemoveTree(dir);
}

}  // namespace relight::scripts
