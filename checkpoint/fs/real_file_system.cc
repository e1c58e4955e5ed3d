#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/unique_fd.h"
#include "checkpoint/fs/file_system.h"
#include "checkpoint/fs/mount_table.h"
#include "checkpoint/fs/posix_files.h"
#include "checkpoint/fs/posix_locks.h"
#include "checkpoint/fs/rclone/stores.h"
#include "checkpoint/fs/write_guard.h"

namespace relight {
namespace {

class PosixFileSystem final : public FileSystem {
 public:
  absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const std::string& path) override {
    return OpenPosixFile(path);
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path,
                                                       uint64_t expected_bytes) override {
    RETURN_IF_ERROR(WriteGuard::CheckAll());
    return CreatePosixFile(path, expected_bytes);
  }

  absl::StatusOr<FileInfo> Stat(const std::string& path) override {
    struct stat info{};
    if (lstat(path.c_str(), &info) != 0) return ErrnoError("find", path);
    const bool is_link = S_ISLNK(info.st_mode);
    if (is_link && stat(path.c_str(), &info) != 0) return ErrnoError("follow the link", path);
    FileInfo result;
    result.is_directory = S_ISDIR(info.st_mode);
    result.has_other_names = is_link || (!result.is_directory && info.st_nlink > 1);
    result.size = info.st_size;
    result.modified_unix_ms = info.st_mtim.tv_sec * 1000 + info.st_mtim.tv_nsec / 1'000'000;
    return result;
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& dir) override {
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(opendir(dir.c_str()), closedir);
    if (!stream) return ErrnoError("list", dir);
    std::vector<std::string> names;
    while (true) {
      errno = 0;
      const dirent* entry = readdir(stream.get());
      if (entry == nullptr) break;
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
    }
    if (errno != 0) return ErrnoError("list", dir);
    std::sort(names.begin(), names.end());
    return names;
  }

  absl::Status MakeDir(const std::string& dir) override {
    RETURN_IF_ERROR(WriteGuard::CheckAll());
    return mkdir(dir.c_str(), 0777) == 0 ? absl::OkStatus() : ErrnoError("create", dir);
  }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    RETURN_IF_ERROR(WriteGuard::CheckAll());
    const std::string both = absl::StrCat(from, " to ", to);
    if (rename(from.c_str(), to.c_str()) == 0) return absl::OkStatus();
    if (errno == EMFILE) errno = ENOTSUP;  // So gcsfuse refuses a folder.
    return ErrnoError("rename", both);
  }

  absl::Status Remove(const std::string& path) override {
    RETURN_IF_ERROR(WriteGuard::CheckAll());
    return remove(path.c_str()) == 0 ? absl::OkStatus() : ErrnoError("remove", path);
  }

  absl::Status SyncDir(const std::string& dir) override {
    const UniqueFd fd(TEMP_FAILURE_RETRY(open(dir.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)));
    // A folder that we may enter but not read, such as the one above a home, cannot be synced.
    if (!fd.valid()) return errno == EACCES ? absl::OkStatus() : ErrnoError("sync", dir);
    return SyncDescriptor(fd.get(), dir);
  }

  void CopyMode(const std::string& from, const std::string& to) override {
    struct stat original{};
    struct stat copy{};
    if (stat(from.c_str(), &original) != 0 || stat(to.c_str(), &copy) != 0) return;
    const mode_t kept = S_ISDIR(copy.st_mode) ? (copy.st_mode & S_ISGID) | S_IRWXU : 0;
    chmod(to.c_str(), (original.st_mode & ACCESSPERMS) | kept);
  }

  absl::StatusOr<std::unique_ptr<FileLock>> TryLock(const std::string& path) override {
    return TryPosixLock(path);
  }

  absl::StatusOr<bool> IsLocked(const std::string& path) override { return IsPosixLocked(path); }

  std::string Resolve(const std::string& path) override {
    std::error_code error;
    const std::filesystem::path absolute = std::filesystem::absolute(path, error);
    if (error) return path;
    std::string resolved = std::filesystem::weakly_canonical(absolute, error);
    if (error) resolved = absolute.lexically_normal();
    if (resolved.size() > 1 && resolved.back() == '/') resolved.pop_back();
    return resolved;
  }

  Mount MountOf(const std::string& path) override { return MountHolding(Resolve(path)); }
};

}  // namespace

FileSystem& RealFileSystem() {
  static auto* const fs = WithAddresses(*new PosixFileSystem).release();
  return *fs;
}

}  // namespace relight
