#include "checkpoint/fs/mount_table.h"

#include <mntent.h>

#include <algorithm>
#include <cstdio>

#include "absl/strings/match.h"

namespace relight {
namespace {

bool HasLocalLocks(const mntent& entry) {
  const auto options = {"nolock", "local_lock=all", "local_lock=posix", "localflock", "nobrl"};
  return std::any_of(options.begin(), options.end(),
                     [&](const char* option) { return hasmntopt(&entry, option) != nullptr; });
}

// Mountpoint's type is plain "fuse".
std::string TypeOf(const mntent& entry) {
  return std::string_view(entry.mnt_fsname) == "mountpoint-s3" ? "fuse.mountpoint-s3"
                                                               : entry.mnt_type;
}

}  // namespace

Mount MountHolding(const std::string& resolved) {
  Mount mount{"/", ""};
  const std::unique_ptr<FILE, int (*)(FILE*)> table(setmntent("/proc/self/mounts", "r"), endmntent);
  std::vector<char> line(1 << 16);  // An overlay's options name all of its layers.
  mntent entry{};
  while (table && getmntent_r(table.get(), &entry, line.data(), line.size()) != nullptr) {
    const std::string point = entry.mnt_dir;
    const bool holds = point == "/" || absl::StartsWith(resolved + "/", point + "/");
    if (holds && point.size() >= mount.point.size()) {
      mount = {point, TypeOf(entry), HasLocalLocks(entry)};
    }
  }
  return mount;
}

}  // namespace relight
