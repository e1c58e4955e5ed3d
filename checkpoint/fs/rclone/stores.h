// Stores that have an address, reached through the rclone program.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/fs/file_system.h"

namespace relight {

// Serves addresses, and hands all other paths to `local`. At an address nothing can be renamed or
// locked, and files have no times. A store that cannot be reached is Unavailable, never NotFound.
std::unique_ptr<FileSystem> WithAddresses(FileSystem& local);

// Copies a file within its store, which needs no download where the store can do that itself.
absl::Status CopyObject(const std::string& from, const std::string& to);

// Says that these small files of one store are about to be read. At an address one call of rclone
// then fetches them all. The reads report any error.
void ExpectReads(const std::vector<std::string>& paths);

// From now on, this thread's calls to a store fail while `cancelled` is set.
void CancelStoreCallsWhile(const std::atomic<bool>& cancelled);

}  // namespace relight
