#include "checkpoint/fs/traits.h"

#include "base/address.h"
#include "checkpoint/fs/rclone/features.h"

namespace relight {
namespace {

bool UploadsAtClose(const Mount& mount) {
  return mount.type == "fuse.gcsfuse" || mount.type == "fuse.mountpoint-s3" ||
         mount.type == "fuse.s3fs";
}

}  // namespace

bool HoldsObjects(const Mount& mount) {
  return IsAddress(mount.point) || mount.type == "fuse.rclone" || UploadsAtClose(mount);
}

bool UploadsLate(const Mount& mount) { return mount.is_fuse() && !UploadsAtClose(mount); }

bool ConfirmsChecksums(const std::string& path) {
  return IsAddress(path) && FeaturesOf(path).value_or(RemoteFeatures()).has_checksums;
}

bool HasDailyLimit(FileSystem& fs, const std::string& path) {
  return IsAddress(path) ? FeaturesOf(path).value_or(RemoteFeatures()).may_be_drive
                         : fs.MountOf(path).type == "fuse.drive";
}

}  // namespace relight
