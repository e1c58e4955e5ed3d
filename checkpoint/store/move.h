// Moves and removes whole folders, also where nothing can be renamed.
#pragma once

#include <string>

#include "checkpoint/fs/file_system.h"

namespace relight {

// Renames a file or a folder to a name that is free. Where that is refused, it makes a durable
// copy and then removes the original, so that one of them is whole at any moment.
absl::Status Move(FileSystem& fs, const std::string& from, const std::string& to);

// Durably moves `from` to `to`, and makes the folders between `root` and `to`.
absl::Status MoveDurably(FileSystem& fs, const std::string& root, const std::string& from,
                         const std::string& to);

// The next two go on from where an interrupted call has left `to`, and make the folders between
// `root` and it.
absl::Status CopyInto(FileSystem& fs, const std::string& root, const std::string& from,
                      const std::string& to);
absl::Status MoveInto(FileSystem& fs, const std::string& root, const std::string& from,
                      const std::string& to);

// Removes each manifest before the files beside it. Never follows a link. OK if `path` is gone.
absl::Status RemoveTree(FileSystem& fs, const std::string& path);

}  // namespace relight
