// The steps that all writers of a run directory or a mirror share, whether the checkpoint is a
// trainer's or a script's.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "checkpoint/fs/file_system.h"

namespace relight {

// Creates the file, has `fill` append about `bytes` to it, and syncs it, but not its folder. With
// `read_back`, DataLoss unless the file then holds what was appended. A store that
// confirms checksums is taken at its word.
absl::Status WriteAndSync(FileSystem& fs, const std::string& path, uint64_t bytes, bool read_back,
                          absl::FunctionRef<absl::Status(WritableFile&)> fill);

// The last write to a folder whose other files are synced. It first makes their names durable, so
// that no manifest exists without them.
absl::Status WriteManifest(FileSystem& fs, const std::string& path, std::string_view bytes,
                           bool read_back);

// Makes the folders below `root` down to `dir`. `root` must exist, so nothing is made in the empty
// place of a mount that has dropped.
absl::Status EnsureDirsBelow(FileSystem& fs, const std::string& root, const std::string& dir);

// The first path in `root`'s set-aside/ that is `prefix` and a number, and that nothing has.
absl::StatusOr<std::string> UnusedSetAsidePath(FileSystem& fs, const std::string& root,
                                               std::string_view prefix);

// OK if the file is gone. It is emptied first where deleted files count against a quota.
absl::Status RemoveFile(FileSystem& fs, const std::string& path, const Mount& mount);

}  // namespace relight
