// The seam between checkpoints and the operating system. Tests put doubles behind it that lose
// power, fill up, or behave like Google Drive.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace relight {

// A transfer whose address and offset are multiples of this may bypass the page cache.
inline constexpr size_t kDirectAlignment = 4096;

// Used by one thread at a time.
class ReadableFile {
 public:
  virtual ~ReadableFile() = default;
  virtual uint64_t size() const = 0;  // When it was opened.
  // Fills all of `into`. DataLoss if the file ends first.
  virtual absl::Status Read(uint64_t offset, absl::Span<char> into) = 0;
};

// Used by one thread at a time.
class WritableFile {
 public:
  virtual ~WritableFile() = default;
  virtual absl::Status Append(std::string_view bytes) = 0;
  // On OK the bytes survive power loss. The file's name does once its directory is synced.
  virtual absl::Status SyncAndClose() = 0;
};

// Held until it is destroyed or its process ends.
class FileLock {
 public:
  virtual ~FileLock() = default;
};

struct FileInfo {
  bool is_directory = false;
  bool has_other_names = false;  // A symbolic link, or a file with hard links.
  uint64_t size = 0;
  int64_t modified_unix_ms = 0;
};

struct Mount {
  std::string point;
  std::string type;          // As in /proc/mounts.
  bool local_locks = false;  // A network mount whose options hide locks from other machines.

  // Drive, rclone, gcsfuse and their like, which upload in their own time.
  bool is_fuse() const { return type.rfind("fuse", 0) == 0 && type != "fuseblk"; }
};

// Errors name the path and follow absl::ErrnoToStatus: NotFound, AlreadyExists and so on.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const std::string& path) = 0;
  // Empties the file if it exists. `expected_bytes` is a hint.
  virtual absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path,
                                                               uint64_t expected_bytes) = 0;
  virtual absl::StatusOr<FileInfo> Stat(const std::string& path) = 0;
  // The names in a directory, sorted.
  virtual absl::StatusOr<std::vector<std::string>> List(const std::string& dir) = 0;
  virtual absl::Status MakeDir(const std::string& dir) = 0;
  virtual absl::Status Rename(const std::string& from, const std::string& to) = 0;
  // Removes a file or an empty directory.
  virtual absl::Status Remove(const std::string& path) = 0;
  // Makes changes to the directory's names durable. OK where the file system has no such call.
  virtual absl::Status SyncDir(const std::string& dir) = 0;

  // Gives `to` the mode of `from`, where there are modes. A folder's owner keeps all rights.
  virtual void CopyMode(const std::string& /*from*/, const std::string& /*to*/) {}

  // Creates the file if need be. Unavailable if the lock is held; Unimplemented without locks.
  virtual absl::StatusOr<std::unique_ptr<FileLock>> TryLock(const std::string& path) = 0;
  // Whether TryLock would find the lock held. Changes nothing. Unimplemented without locks.
  virtual absl::StatusOr<bool> IsLocked(const std::string& path) {
    return absl::UnimplementedError(path + ": no locks");
  }

  // Absolute, with links resolved as far as the path exists.
  virtual std::string Resolve(const std::string& path) = 0;
  // The mount that holds `path`, or would hold it if it were created.
  virtual Mount MountOf(const std::string& path) = 0;
};

// Uses O_DIRECT for large transfers where that works. Thread-safe.
FileSystem& RealFileSystem();

}  // namespace relight
