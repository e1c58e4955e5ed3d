// Stores that have an address, reached through the rclone program.
#pragma once

#include <memory>
#include <string>

#include "checkpoint/fs/file_system.h"

namespace relight {

// Serves addresses, and hands all other paths to `local`. At an address nothing can be renamed or
// locked, and files have no times. A store that cannot be reached is Unavailable, never NotFound.
std::unique_ptr<FileSystem> WithAddresses(FileSystem& local);

// Copies a file within its store, which needs no download where the store can do that itself.
absl::Status CopyObject(const std::string& from, const std::string& to);

struct RemoteFeatures {
  bool has_checksums = false;
  bool may_be_drive = true;
};

// Asks rclone once. While it cannot tell, the answer is the cautious one.
RemoteFeatures FeaturesOf(const std::string& address);

}  // namespace relight
