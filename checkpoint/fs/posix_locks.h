// File locks of the real file system. They are fcntl's, which a forked child does not inherit: a
// data loader that outlives its run must not keep the run directory locked.
#pragma once

#include <memory>
#include <string>

#include "checkpoint/fs/file_system.h"

namespace relight {

absl::StatusOr<std::unique_ptr<FileLock>> TryPosixLock(const std::string& path);
absl::StatusOr<bool> IsPosixLocked(const std::string& path);

}  // namespace relight
