#include "checkpoint/fs/posix_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/unique_fd.h"

namespace relight {
namespace {

constexpr size_t kMinDirectBytes = 256 << 10;

bool OnFuse(int fd) {
  constexpr auto kFuseMagic = 0x65735546;
  struct statfs info{};
  return fstatfs(fd, &info) == 0 && info.f_type == kFuseMagic;
}

// A descriptor that bypasses the page cache for each transfer that can.
class Descriptor {
 public:
  explicit Descriptor(UniqueFd fd) : fd_(std::move(fd)), can_bypass_(!OnFuse(fd_.get())) {}

  int get() const { return fd_.get(); }
  int release() { return fd_.release(); }

  // Calls pread or pwrite until it moves some bytes or fails for good.
  template <typename Call, typename Byte>
  ssize_t Transfer(Call call, Byte* data, size_t size, uint64_t offset) {
    while (true) {
      const bool aligned = (reinterpret_cast<uintptr_t>(data) | offset) % kDirectAlignment == 0;
      Bypass(can_bypass_ && aligned && size >= kMinDirectBytes);
      const size_t bytes = bypassing_ ? size - size % kDirectAlignment : size;
      const ssize_t moved = call(get(), data, bytes, static_cast<off_t>(offset));
      if (moved >= 0) return moved;
      if (errno == EINVAL && bypassing_ && can_bypass_) {
        can_bypass_ = false;  // Some file systems accept the flag and refuse the transfer.
      } else if (errno != EINTR) {
        return moved;
      }
    }
  }

 private:
  void Bypass(bool on) {
    if (on == bypassing_) return;
    if (fcntl(get(), F_SETFL, on ? O_DIRECT : 0) == 0) {
      bypassing_ = on;
    } else {
      can_bypass_ = false;
    }
  }

  UniqueFd fd_;
  bool can_bypass_;
  bool bypassing_ = false;
};

class PosixReadable final : public ReadableFile {
 public:
  PosixReadable(UniqueFd fd, std::string path, uint64_t size)
      : fd_(std::move(fd)), path_(std::move(path)), size_(size) {}

  uint64_t size() const override { return size_; }

  absl::Status Read(uint64_t offset, absl::Span<char> into) override {
    while (!into.empty()) {
      const ssize_t got = fd_.Transfer(pread, into.data(), into.size(), offset);
      if (got < 0) return ErrnoError("read", path_);
      if (got == 0) return absl::DataLossError(absl::StrCat(path_, " ends before byte ", offset));
      into.remove_prefix(got);
      offset += got;
    }
    return absl::OkStatus();
  }

 private:
  Descriptor fd_;
  std::string path_;
  uint64_t size_;
};

class PosixWritable final : public WritableFile {
 public:
  PosixWritable(UniqueFd fd, std::string path) : fd_(std::move(fd)), path_(std::move(path)) {}

  absl::Status Append(std::string_view bytes) override {
    while (!bytes.empty()) {
      const ssize_t written = fd_.Transfer(pwrite, bytes.data(), bytes.size(), size_);
      if (written == 0) errno = ENOSPC;
      if (written <= 0) return ErrnoError("write", path_);
      bytes.remove_prefix(written);
      size_ += written;
    }
    return absl::OkStatus();
  }

  absl::Status SyncAndClose() override {
    RETURN_IF_ERROR(SyncDescriptor(fd_.get(), path_));
    // Network file systems report a full disk as late as this.
    if (close(fd_.release()) != 0 && errno != EINTR) return ErrnoError("write", path_);
    return absl::OkStatus();
  }

 private:
  Descriptor fd_;
  std::string path_;
  uint64_t size_ = 0;
};

}  // namespace

absl::Status ErrnoError(std::string_view action, std::string_view path) {
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", action, " ", path));
}

absl::StatusOr<std::unique_ptr<ReadableFile>> OpenPosixFile(const std::string& path) {
  // Without O_NONBLOCK, a named pipe in a file's place would hang us.
  UniqueFd fd(TEMP_FAILURE_RETRY(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)));
  struct stat info{};
  if (!fd.valid() || fstat(fd.get(), &info) != 0) return ErrnoError("open", path);
  if (!S_ISREG(info.st_mode)) return absl::DataLossError(path + " is not a regular file");
  fcntl(fd.get(), F_SETFL, 0);
  return std::make_unique<PosixReadable>(std::move(fd), path, info.st_size);
}

int OpenOrCreate(const std::string& path, int flags) {
  const auto try_once = [&] {
    return TEMP_FAILURE_RETRY(open(path.c_str(), flags | O_CREAT, 0666));
  };
  const int fd = try_once();
  // FUSE looks the name up and then creates it, and the other machine may come in between.
  return fd < 0 && errno == EEXIST ? try_once() : fd;
}

absl::StatusOr<std::unique_ptr<WritableFile>> CreatePosixFile(const std::string& path,
                                                              uint64_t expected_bytes) {
  constexpr int kFlags = O_WRONLY | O_TRUNC | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW;
  UniqueFd fd(OpenOrCreate(path, kFlags));
  if (!fd.valid()) return ErrnoError("create", path);
  fcntl(fd.get(), F_SETFL, 0);
  if (expected_bytes >= kMinDirectBytes && !OnFuse(fd.get())) {
    // Only for speed: a compressing file system may have room that it cannot promise.
    fallocate(fd.get(), FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(expected_bytes));
  }
  return std::make_unique<PosixWritable>(std::move(fd), path);
}

absl::Status SyncDescriptor(int fd, std::string_view path) {
  if (TEMP_FAILURE_RETRY(fsync(fd)) == 0 || errno == EINVAL || errno == ENOSYS ||
      errno == EOPNOTSUPP) {
    return absl::OkStatus();
  }
  return ErrnoError("sync", path);
}

}  // namespace relight
