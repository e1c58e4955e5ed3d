// A file system in memory that keeps, through a loss of power, only what it had to.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "checkpoint/fs/file_system.h"

namespace relight::test {

// What becomes of each change that was not synced.
enum class Luck { kAllLost, kAllKept, kRandom };

// Paths are absolute. Not thread-safe.
class MemoryFileSystem : public FileSystem {
 public:
  MemoryFileSystem();

  // Called before each operation, which fails with its error. A failed append writes half.
  std::function<absl::Status(std::string_view operation, const std::string& path)> before;
  bool has_locks = true;
  // As on Drive: a sync promises nothing, and changes last only once they are old enough.
  bool ignores_syncs = false;

  // Unsynced names are lost or kept one by one; unsynced bytes are lost, cut short or zeroed.
  void LosePower(Luck luck, std::mt19937_64& random);
  // Ages all files. Changes that are then older than `lasts_after` survive power loss.
  void Wait(absl::Duration time, absl::Duration lasts_after = absl::InfiniteDuration());

  // Every file's bytes, by path. None of these is an operation.
  std::map<std::string, std::string> Files() const;
  std::vector<std::string> Folders() const;
  std::string& Bytes(const std::string& path);
  // The sizes that files had when they were removed.
  uint64_t trashed_bytes() const { return trashed_bytes_; }

  absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const std::string& path) override;
  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path, uint64_t) override;
  absl::StatusOr<FileInfo> Stat(const std::string& path) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& dir) override;
  absl::Status MakeDir(const std::string& dir) override;
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status Remove(const std::string& path) override;
  absl::Status SyncDir(const std::string& dir) override;
  absl::StatusOr<std::unique_ptr<FileLock>> TryLock(const std::string& path) override;
  absl::StatusOr<bool> IsLocked(const std::string& path) override;
  std::string Resolve(const std::string& path) override { return path; }
  Mount MountOf(const std::string&) override { return {"/", "ext4"}; }

 private:
  struct Node;
  class Readable;
  class Writable;
  using NodePtr = std::shared_ptr<Node>;
  struct Link {
    NodePtr dir;
    std::string name;
    NodePtr node;  // Null to remove the name.
  };
  // Happens as a whole or not at all.
  struct Change {
    std::vector<Link> links;
    absl::Duration at;
  };

  absl::Status Before(std::string_view operation, const std::string& path) const;
  NodePtr Find(const std::string& path) const;
  absl::StatusOr<NodePtr> Get(std::string_view operation, const std::string& path) const;
  absl::StatusOr<NodePtr> Add(const std::string& path, bool is_directory);
  void Apply(std::vector<Link> links);
  void MakeLast(const std::function<bool(const Change&)>& chosen);
  void Walk(const NodePtr& node, const std::string& path,
            const std::function<void(Node&, const std::string&)>& visit) const;

  NodePtr root_;
  std::vector<Change> unsynced_;
  absl::Duration clock_;
  absl::Time created_ = absl::Now();  // Stat counts back from here, so real time ages no file.
  uint64_t trashed_bytes_ = 0;
};

}  // namespace relight::test
