// Tells a mounted folder from the empty place where it belongs.
#pragma once

#include <string>

#include "checkpoint/fs/file_system.h"

namespace relight {

// Unavailable if `dir` lies in a known mount point with nothing mounted on it: one that /etc/fstab
// lists, Colab's Drive, or an empty folder in /mnt or /media. `dir` need not exist.
// For a mirror use PrepareMirror, which also remembers what was mounted before.
absl::Status CheckMounted(FileSystem& fs, const std::string& dir);

}  // namespace relight
