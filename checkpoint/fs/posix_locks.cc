#include "checkpoint/fs/posix_locks.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <mutex>
#include <set>
#include <tuple>

#include "base/unique_fd.h"
#include "checkpoint/fs/posix_files.h"

namespace relight {
namespace {

using LockId = std::tuple<pid_t, dev_t, ino_t>;

// Closing any descriptor of a file drops the process's lock on it, so a file that is listed here
// must not even be opened.
struct OwnLocks {
  std::mutex mutex;
  std::set<LockId> ids;
};

OwnLocks& Own() {
  static auto* const own = new OwnLocks;
  return *own;
}

LockId IdOf(const struct stat& info) { return {getpid(), info.st_dev, info.st_ino}; }

bool IsOwn(const std::string& path) {
  struct stat info{};
  return stat(path.c_str(), &info) == 0 && Own().ids.count(IdOf(info)) != 0;
}

class PosixLock final : public FileLock {
 public:
  PosixLock(UniqueFd fd, LockId id) : fd_(std::move(fd)), id_(std::move(id)) {}
  ~PosixLock() override {
    const std::lock_guard<std::mutex> guard(Own().mutex);
    fd_.reset();
    Own().ids.erase(id_);
  }

 private:
  UniqueFd fd_;
  LockId id_;
};

struct flock WholeFile() {
  struct flock range{};
  range.l_type = F_WRLCK;
  range.l_whence = SEEK_SET;
  return range;
}

absl::Status Held(const std::string& path) { return absl::UnavailableError(path + " is locked"); }

absl::Status NoLocks(const std::string& path) {
  return absl::UnimplementedError(ErrnoError("lock", path).message());
}

}  // namespace

absl::StatusOr<std::unique_ptr<FileLock>> TryPosixLock(const std::string& path) {
  const std::lock_guard<std::mutex> guard(Own().mutex);
  if (IsOwn(path)) return Held(path);
  UniqueFd fd(OpenOrCreate(path, O_RDWR | O_CLOEXEC));
  if (!fd.valid() && errno == EPERM) return NoLocks(path);  // Mountpoint writes a file only once.
  struct stat info{};
  if (!fd.valid() || fstat(fd.get(), &info) != 0) {
    // Not by its errno: a dropped mount's is Unavailable too, which here means held.
    return absl::FailedPreconditionError(ErrnoError("create", path).message());
  }
  struct flock range = WholeFile();
  if (fcntl(fd.get(), F_SETLK, &range) != 0) {
    return errno == EAGAIN || errno == EACCES ? Held(path) : NoLocks(path);
  }
  Own().ids.insert(IdOf(info));
  return std::make_unique<PosixLock>(std::move(fd), IdOf(info));
}

absl::StatusOr<bool> IsPosixLocked(const std::string& path) {
  const std::lock_guard<std::mutex> guard(Own().mutex);
  if (IsOwn(path)) return true;
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!fd.valid()) {
    if (errno == ENOENT) return false;
    return ErrnoError("open", path);
  }
  struct flock range = WholeFile();
  if (fcntl(fd.get(), F_GETLK, &range) != 0) return NoLocks(path);
  return range.l_type != F_UNLCK;
}

}  // namespace relight
