// Whole-file operations over the file-system seam.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/fs/file_system.h"

namespace relight {

std::string JoinPath(std::string_view dir, std::string_view name);
std::string ParentOf(std::string_view path);
std::string NameOf(std::string_view path);
// Whether `path` is `dir` or lies below it, by their spelling alone.
bool IsWithin(std::string_view path, std::string_view dir);

// The same error, with `context` and a colon before its message.
absl::Status WithContext(std::string_view context, const absl::Status& status);

// Creates one directory durably. OK if it exists.
absl::Status EnsureDir(FileSystem& fs, const std::string& dir);
// The same with its missing parents. Beware of mount points: see mounts.h.
absl::Status EnsureDirs(FileSystem& fs, const std::string& dir);

// Like List, but a directory that does not exist is empty.
absl::StatusOr<std::vector<std::string>> ListIfPresent(FileSystem& fs, const std::string& dir);

// DataLoss, before anything is allocated, if the file is larger than `max_bytes`.
absl::StatusOr<std::string> ReadWholeFile(FileSystem& fs, const std::string& path,
                                          uint64_t max_bytes);

// Writes in place and syncs the file, but not its directory.
absl::Status WriteWholeFile(FileSystem& fs, const std::string& path, std::string_view bytes);

// Writes by way of `path` + ".partial", so that power loss leaves the old bytes or the new.
absl::Status ReplaceFile(FileSystem& fs, const std::string& path, std::string_view bytes);

// Empties a file and then removes it, since Drive counts deleted files against the quota. A file
// with other names is only removed. OK if it does not exist.
absl::Status TruncateAndRemove(FileSystem& fs, const std::string& path);

}  // namespace relight
