// A machine with a local disk, and with Google Drive as its users report it.
#pragma once

#include <cerrno>

#include "checkpoint/fs/files.h"
#include "tests/checkpoint/support/memory_file_system.h"

namespace relight::test {

class Colab final : public FileSystem {
 public:
  static constexpr char kMountPoint[] = "/content/drive";
  // Within this time a change arrives. Until then it may or may not have, whatever its order.
  static constexpr absl::Duration kSlowestUpload = absl::Minutes(10);

  enum class Drive { kMounted, kUnmounted, kDisconnected };

  Colab();

  Drive drive_state = Drive::kMounted;
  MemoryFileSystem disk;
  MemoryFileSystem drive;

  void Wait(absl::Duration time) { drive.Wait(time, kSlowestUpload); }
  // The machine goes, with its disk. Drive shows the next one what arrived.
  void Replace(Luck luck, std::mt19937_64& random);
  // Gives some names below `root` a twin's mark, and moves some files into a twin of their folder.
  // Gives their number.
  int MakeTwins(const std::string& root, std::mt19937_64& random);

  absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const std::string& path) override {
    return For(path).Open(path);
  }
  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path,
                                                       uint64_t bytes) override {
    return For(path).Create(path, bytes);
  }
  absl::StatusOr<FileInfo> Stat(const std::string& path) override { return For(path).Stat(path); }
  absl::StatusOr<std::vector<std::string>> List(const std::string& dir) override {
    return For(dir).List(dir);
  }
  absl::Status MakeDir(const std::string& dir) override { return For(dir).MakeDir(dir); }
  absl::Status Rename(const std::string& from, const std::string& to) override {
    return For(from).Rename(from, to);
  }
  absl::Status Remove(const std::string& path) override { return For(path).Remove(path); }
  absl::Status SyncDir(const std::string& dir) override { return For(dir).SyncDir(dir); }
  absl::StatusOr<std::unique_ptr<FileLock>> TryLock(const std::string& path) override {
    return For(path).TryLock(path);
  }
  absl::StatusOr<bool> IsLocked(const std::string& path) override {
    return For(path).IsLocked(path);
  }
  std::string Resolve(const std::string& path) override { return path; }
  Mount MountOf(const std::string& path) override {
    return &For(path) == &disk ? disk.MountOf(path) : Mount{kMountPoint, "fuse.drive"};
  }

 private:
  MemoryFileSystem& For(const std::string& path);

  MemoryFileSystem disconnected_;
};

}  // namespace relight::test
