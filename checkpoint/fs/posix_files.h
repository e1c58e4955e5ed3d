// Open files of the real file system.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "checkpoint/fs/file_system.h"

namespace relight {

// "cannot ACTION PATH: " and what errno says.
absl::Status ErrnoError(std::string_view action, std::string_view path);

// open with O_CREAT, also while another machine creates the same file. Sets errno as open does.
int OpenOrCreate(const std::string& path, int flags);

absl::StatusOr<std::unique_ptr<ReadableFile>> OpenPosixFile(const std::string& path);
absl::StatusOr<std::unique_ptr<WritableFile>> CreatePosixFile(const std::string& path,
                                                              uint64_t expected_bytes);

// fsync, which is OK where the file system has no such call.
absl::Status SyncDescriptor(int fd, std::string_view path);

}  // namespace relight
