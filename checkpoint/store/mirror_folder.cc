#include "checkpoint/store/mirror_folder.h"

#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/error.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/fs/mount_table.h"
#include "checkpoint/fs/mounts.h"
#include "checkpoint/fs/traits.h"
#include "checkpoint/store/layout.h"
#include "proto/manifest/manifest.pb.h"

namespace relight {
namespace {

absl::Status Unreachable(const std::string& mirror, std::string_view why) {
  return absl::UnavailableError(absl::StrCat("the mirror ", mirror, " cannot be reached: ", why));
}

// Whether it has our marker or, should that have been lost, our checkpoints.
absl::StatusOr<bool> IsSetUp(FileSystem& fs, const std::string& mirror) {
  ASSIGN_OR_RETURN(const auto names, ListIfPresent(fs, mirror));
  for (const std::string& name : names) {
    const std::string plain = WithoutTwinMark(name);
    if (plain == kMirrorMarkerName || plain == kCheckpointsSubdir) return true;
  }
  return false;
}

// An empty FUSE mount has lost its server.
bool IsLiveFuseMount(FileSystem& fs, const Mount& mount) {
  const auto names = fs.List(mount.point);
  return mount.is_fuse() && names.ok() && !names->empty();
}

}  // namespace

absl::Status CheckMirror(FileSystem& fs, const std::string& dir, const std::string& mirror,
                         bool starting) {
  const std::string path = fs.Resolve(mirror);
  if (path == fs.Resolve(dir)) {
    return MisuseError(absl::StrCat("the mirror ", mirror, " is the run directory itself"));
  }
  if (const absl::Status mounted = CheckMounted(fs, mirror); !mounted.ok()) {
    return Unreachable(mirror, mounted.message());
  }
  const auto is_set_up = IsSetUp(fs, mirror);
  if (!is_set_up.ok() && !ConcernsOneCopy(is_set_up.status())) return is_set_up.status();
  if (!is_set_up.ok()) return Unreachable(mirror, is_set_up.status().message());
  // A store that has answered is there, unlike the folder that a mount leaves behind.
  if (IsAddress(mirror)) return absl::OkStatus();
  if (*is_set_up) return absl::OkStatus();

  const Mount mount = fs.MountOf(path);
  const bool has_parent = fs.Stat(ParentOf(path)).ok();
  const std::string record_path = JoinPath(dir, kMirrorRecordName);
  const auto record = ReadRecord<pb::MirrorRecord>(fs, record_path);
  if (!record.ok() && !IsDamage(record.status())) return record.status();
  if (record.ok() && record->path() == path) {
    if (starting && has_parent && mount.point == record->mount_point()) return absl::OkStatus();
    return Unreachable(mirror, absl::StrCat("it was on ", record->mount_point(),
                                            " and has vanished. Mount that again or, to start a "
                                            "new mirror there, delete ",
                                            record_path, "."));
  }
  if (has_parent || IsLiveFuseMount(fs, mount)) return absl::OkStatus();
  return Unreachable(mirror, ParentOf(path) + " does not exist. Mount it or create it.");
}

absl::Status PrepareMirror(FileSystem& fs, const std::string& dir, const std::string& mirror,
                           bool starting) {
  RETURN_IF_ERROR(CheckMirror(fs, dir, mirror, starting));
  const std::string path = fs.Resolve(mirror);
  const Mount mount = fs.MountOf(path);
  ASSIGN_OR_RETURN(const bool is_set_up, IsSetUp(fs, mirror));
  const std::string record_path = JoinPath(dir, kMirrorRecordName);
  if (!is_set_up) {
    std::vector<std::string> missing;
    // At an address, the first file brings its folders.
    for (std::string above = path; !IsAddress(above) && above != "/" && !fs.Stat(above).ok();
         above = ParentOf(above)) {
      missing.insert(missing.begin(), above);
    }
    // If the mount dropped before this check, it fails. If after, so does making a folder, since
    // its parent is gone.
    RETURN_IF_ERROR(CheckMirror(fs, dir, mirror, starting));
    for (const std::string& folder : missing) RETURN_IF_ERROR(EnsureDir(fs, folder));
    if (!missing.empty()) fs.CopyMode(dir, path);
    RETURN_IF_ERROR(ReplaceFile(fs, JoinPath(mirror, kMirrorMarkerName),
                                "Relight keeps copies of a training run's checkpoints here.\n"));
  }

  pb::MirrorRecord record;
  record.set_format_version(kFormatVersion);
  record.set_path(path);
  record.set_mount_point(mount.point);
  const std::string bytes = EncodeRecord(record);
  if (ReadWholeFile(fs, record_path, bytes.size()).value_or("") == bytes) return absl::OkStatus();
  return ReplaceFile(fs, record_path, bytes);
}

std::string RecordedMirror(FileSystem& fs, const std::string& dir) {
  const auto record = ReadRecord<pb::MirrorRecord>(fs, JoinPath(dir, kMirrorRecordName));
  return record.ok() ? record->path() : "";
}

bool MirrorMayUploadLate(FileSystem& fs, const std::string& dir) {
  const auto record = ReadRecord<pb::MirrorRecord>(fs, JoinPath(dir, kMirrorRecordName));
  if (!record.ok() || IsAddress(record->path())) return false;
  const Mount mount = MountHolding(record->path());
  return mount.point != record->mount_point() || UploadsLate(mount);
}

absl::Status UnreachableMirrorError(const std::string& dir, const absl::Status& why) {
  return EnvironmentError(absl::StrCat(
      why.message(), "\n", dir, " has no checkpoint to go on from, and the mirror may have one."));
}

}  // namespace relight
