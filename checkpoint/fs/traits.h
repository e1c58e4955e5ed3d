// How the storage behind a path differs from a local disk.
#pragma once

#include <string>

#include "checkpoint/fs/file_system.h"

namespace relight {

// An address, or a mount of a bucket. A file appears there whole, and a rename is a copy at best.
bool HoldsObjects(const Mount& mount);

// Whether a file that has been closed may still be on this machine alone.
bool UploadsLate(const Mount& mount);

// Whether a file that was closed without an error has the store's word for its checksum.
bool ConfirmsChecksums(const std::string& path);

// Whether it may be Google Drive, which takes only so much in a day.
bool HasDailyLimit(FileSystem& fs, const std::string& path);

}  // namespace relight
