#include "checkpoint/mirror/script_copies.h"

#include <algorithm>
#include <optional>

#include "absl/algorithm/container.h"
#include "absl/crc/crc32c.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/address.h"
#include "base/error.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/rclone/stores.h"
#include "checkpoint/mirror/replaced_mark.h"
#include "checkpoint/store/layout.h"
#include "checkpoint/store/move.h"
#include "checkpoint/store/safe_writes.h"

namespace relight {
namespace {

constexpr uint64_t kPieceBytes = 1 << 20;

// Also of its mark, which must not come to stand for a later copy.
std::optional<uint32_t> NumberOfCopy(std::string_view name) {
  uint32_t number = 0;
  absl::ConsumeSuffix(&name, kReplacedMarkEnding);
  if (!absl::ConsumePrefix(&name, "copy-") || !absl::SimpleAtoi(name, &number)) return std::nullopt;
  return number;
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

// Any error but damage leaves open whether the copy is good, so it must not be pruned.
absl::StatusOr<ScriptCopy> ReadCopy(FileSystem& fs, const std::string& dir) {
  ScriptCopy copy{dir, {}};
  ASSIGN_OR_RETURN(const auto bytes,
                   ReadWholeFile(fs, JoinPath(dir, kManifestName), kMaxRecordBytes));
  if (!copy.manifest.ParseFromString(bytes) || !IsSound(copy.manifest)) {
    return absl::DataLossError(dir + " has a damaged manifest");
  }
  for (const pb::ScriptCopy::File& file : copy.manifest.files()) {
    const absl::StatusOr<FileInfo> info = fs.Stat(copy.stored() + file.suffix());
    if (!IsDamage(info.status())) RETURN_IF_ERROR(info.status());
    copy.whole &= info.ok() && info->size == file.size();
  }
  return copy;
}

// Gives the first `size` bytes of a file to `target`, if any, and returns their checksum.
absl::StatusOr<uint32_t> ReadBytes(FileSystem& fs, const std::string& path, uint64_t size,
                                   WritableFile* target) {
  ASSIGN_OR_RETURN(const auto source, fs.Open(path));
  absl::crc32c_t crc{0};
  std::string piece;
  for (uint64_t offset = 0; offset < size; offset += piece.size()) {
    piece.resize(std::min(kPieceBytes, size - offset));
    RETURN_IF_ERROR(source->Read(offset, absl::MakeSpan(piece)));
    crc = absl::ExtendCrc32c(crc, piece);
    if (target != nullptr) RETURN_IF_ERROR(target->Append(piece));
  }
  return static_cast<uint32_t>(crc);
}

// Durably copies one file of the checkpoint at `from`, with its folders and their modes, and
// returns its checksum.
absl::StatusOr<uint32_t> CopyFile(FileSystem& fs, const std::string& from, const std::string& to,
                                  const pb::ScriptCopy::File& file, bool read_back) {
  const std::string& suffix = file.suffix();
  for (size_t end = suffix.find('/'); end != std::string::npos; end = suffix.find('/', end + 1)) {
    const std::string folder = suffix.substr(0, end);
    if (fs.Stat(to + folder).ok()) continue;
    RETURN_IF_ERROR(EnsureDir(fs, to + folder));
    fs.CopyMode(from + folder, to + folder);
  }
  absl::StatusOr<uint32_t> crc;
  RETURN_IF_ERROR(WriteAndSync(fs, to + suffix, file.size(), read_back, [&](WritableFile& target) {
    fs.CopyMode(from + suffix, to + suffix);
    crc = ReadBytes(fs, from + suffix, file.size(), &target);
    return crc.status();
  }));
  RETURN_IF_ERROR(fs.SyncDir(ParentOf(to + suffix)));
  return crc;
}

absl::Status FillCopy(FileSystem& fs, const ScriptCheckpoint& checkpoint,
                      ListScriptFiles list_files, bool read_back, ScriptCopy& copy) {
  pb::ScriptCopy& manifest = copy.manifest;
  manifest.set_path(checkpoint.path);
  const std::vector<ScriptCheckpoint> originals = list_files(checkpoint.path);
  RETURN_IF_ERROR(EnsureDirsBelow(fs, ParentOf(copy.dir), ParentOf(copy.stored())));
  for (const ScriptCheckpoint& original : originals) {
    pb::ScriptCopy::File& file = *manifest.add_files();
    file.set_suffix(original.path.substr(checkpoint.path.size()));
    file.set_size(original.bytes);
    file.set_modified_unix_ns(original.modified_ns);
    file.set_mode(original.mode);
    const auto crc = CopyFile(fs, AsLocalPath(checkpoint.path), copy.stored(), file, read_back);
    if (!crc.ok() && list_files(checkpoint.path) != originals) break;
    RETURN_IF_ERROR(crc.status());
    file.set_crc32c(*crc);
    manifest.set_size(manifest.size() + original.bytes);
    manifest.set_modified_unix_ns(std::max(manifest.modified_unix_ns(), original.modified_ns));
  }
  if (list_files(checkpoint.path) != originals || !(copy.original() == checkpoint)) {
    return absl::AbortedError(absl::StrCat(checkpoint.path, " changed while it was copied"));
  }
  return WriteManifest(fs, JoinPath(copy.dir, kManifestName), manifest.SerializeAsString(),
                       read_back);
}

}  // namespace

std::string ScriptCopy::stored() const {
  return absl::StrCat(dir, "/files/", NameOf(manifest.path()));
}

const ScriptCopy* ScriptCopies::LastOf(const std::string& path) const {
  const auto last = absl::c_find_if(
      finished, [&](const ScriptCopy& copy) { return copy.manifest.path() == path; });
  return last != finished.end() ? &*last : nullptr;
}

absl::StatusOr<ScriptCopies> ListScriptCopies(FileSystem& fs, const std::string& root) {
  const std::string subdir = JoinPath(root, kScriptsSubdir);
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListIfPresent(fs, subdir));
  const auto is_replaced = [&](const std::string& name) {
    return absl::EndsWith(name, kReplacedMarkEnding) ||
           absl::c_linear_search(names, absl::StrCat(name, kReplacedMarkEnding));
  };
  std::vector<std::string> manifests;
  for (const std::string& name : names) {
    if (NumberOfCopy(name) && !is_replaced(name))
      manifests.push_back(JoinPath(JoinPath(subdir, name), kManifestName));
  }
  ExpectReads(manifests);
  ScriptCopies copies{root, {}, {}};
  for (const std::string& name : names) {
    const std::optional<uint32_t> number = NumberOfCopy(name);
    if (!number) continue;
    copies.last_number = std::max<int64_t>(copies.last_number, *number);
    if (is_replaced(name)) continue;
    absl::StatusOr<ScriptCopy> copy = ReadCopy(fs, JoinPath(subdir, name));
    if (copy.ok()) {
      copies.finished.insert(copies.finished.begin(), *std::move(copy));
    } else if (IsDamage(copy.status())) {
      copies.unfinished.push_back(JoinPath(subdir, name));
    } else {
      return copy.status();
    }
  }
  return copies;
}

absl::Status AddScriptCopy(FileSystem& fs, const ScriptCheckpoint& checkpoint,
                           ListScriptFiles list_files, bool read_back, ScriptCopies& copies) {
  const std::string subdir = JoinPath(copies.root, kScriptsSubdir);
  ScriptCopy copy{absl::StrCat(subdir, "/copy-", absl::Dec(++copies.last_number, absl::kZeroPad6)),
                  {}};
  RETURN_IF_ERROR(EnsureDir(fs, subdir));
  // This fails if the listing missed a copy, as it does while a mount is away.
  RETURN_IF_ERROR(fs.MakeDir(copy.dir));
  absl::Status filled = FillCopy(fs, checkpoint, list_files, read_back, copy);
  if (filled.ok()) {
    copies.finished.insert(copies.finished.begin(), std::move(copy));
  } else {
    RemoveTree(fs, copy.dir).IgnoreError();
  }
  return filled;
}

absl::Status FetchScriptCopy(FileSystem& fs, const ScriptCopy& copy, const std::string& to) {
  for (const pb::ScriptCopy::File& file : copy.manifest.files()) {
    ASSIGN_OR_RETURN(const uint32_t crc,
                     CopyFile(fs, copy.stored(), to, file, /*read_back=*/false));
    if (crc != file.crc32c()) {
      return absl::DataLossError(copy.stored() + file.suffix() + " has the wrong checksum");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> HoldsTheSame(FileSystem& fs, const ScriptCopy& copy,
                                  const ScriptCheckpoint& local) {
  if (copy.original() == local) return true;
  if (copy.manifest.size() != local.bytes) return false;
  for (const pb::ScriptCopy::File& file : copy.manifest.files()) {
    const std::string path = AsLocalPath(local.path) + file.suffix();
    const FileInfo info = fs.Stat(path).value_or(FileInfo());
    if (info.is_directory || info.size != file.size()) return false;
    if (file.size() == 0) continue;
    ASSIGN_OR_RETURN(const uint32_t crc, ReadBytes(fs, path, file.size(), nullptr));
    if (crc != file.crc32c()) return false;
  }
  return true;
}

absl::Status PruneScriptCopies(FileSystem& fs, const ScriptCopies& copies,
                               absl::FunctionRef<bool(const ScriptCopy&)> stays) {
  for (const std::string& dir : copies.unfinished) RETURN_IF_ERROR(RemoveTree(fs, dir));
  for (const ScriptCopy& copy : copies.finished) {
    if (!stays(copy)) RETURN_IF_ERROR(RemoveTree(fs, copy.dir));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> HasScriptCopies(FileSystem& fs, const std::string& root) {
  const std::string subdir = JoinPath(root, kScriptsSubdir);
  const absl::StatusOr<FileInfo> info = fs.Stat(subdir);
  if (!info.ok() && !absl::IsNotFound(info.status())) return info.status();
  if (!info.ok() || !info->is_directory) return false;
  ASSIGN_OR_RETURN(const std::vector<std::string> names, fs.List(subdir));
  return absl::c_any_of(names, NumberOfCopy);
}

absl::Status SetScriptCopiesAside(FileSystem& fs, const std::string& root) {
  ASSIGN_OR_RETURN(const bool has_any, HasScriptCopies(fs, root));
  if (!has_any) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string aside, UnusedSetAsidePath(fs, root, "scripts-"));
  return MoveDurably(fs, root, JoinPath(root, kScriptsSubdir), aside);
}

}  // namespace relight
