#include "checkpoint/fs/rclone/stores.h"

#include "base/address.h"
#include "base/status_macros.h"
#include "checkpoint/fs/rclone/call.h"
#include "checkpoint/fs/rclone/listings.h"
#include "checkpoint/fs/rclone/objects.h"
#include "checkpoint/fs/write_guard.h"

namespace relight {
namespace {

Listings& TheListings() {
  static auto* const listings = new Listings;
  return *listings;
}

class AddressFileSystem final : public FileSystem {
 public:
  explicit AddressFileSystem(FileSystem& local) : local_(local) {}

  absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const std::string& path) override {
    return IsAddress(path) ? OpenObject(listings_, path) : local_.Open(path);
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path,
                                                       uint64_t bytes) override {
    return IsAddress(path) ? CreateObject(listings_, path, bytes) : local_.Create(path, bytes);
  }

  absl::StatusOr<FileInfo> Stat(const std::string& path) override {
    return IsAddress(path) ? listings_.Stat(Resolve(path)) : local_.Stat(path);
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& dir) override {
    return IsAddress(dir) ? listings_.List(Resolve(dir)) : local_.List(dir);
  }

  absl::Status MakeDir(const std::string& dir) override {
    if (!IsAddress(dir)) return local_.MakeDir(dir);
    absl::Status found = Stat(dir).status();
    if (found.ok()) return absl::AlreadyExistsError(dir + " exists");
    if (!absl::IsNotFound(found)) return found;
    listings_.NoteMade(Resolve(dir));
    return absl::OkStatus();
  }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    if (!IsAddress(from) && !IsAddress(to)) return local_.Rename(from, to);
    return absl::UnimplementedError("cannot rename " + from + " to " + to);
  }

  absl::Status Remove(const std::string& path) override {
    if (!IsAddress(path)) return local_.Remove(path);
    ASSIGN_OR_RETURN(const FileInfo info, Stat(path));
    RETURN_IF_ERROR(WriteGuard::CheckAll());
    // In a bucket, a folder goes with its last file.
    if (!info.is_directory || !IsBucketAddress(path)) {
      const auto removed = CallRclone("remove", path, {info.is_directory ? "rmdir" : "deletefile"});
      if (!removed.ok() && !absl::IsNotFound(removed.status())) return removed.status();
    }
    listings_.NoteRemoved(Resolve(path));
    return absl::OkStatus();
  }

  absl::Status SyncDir(const std::string& dir) override {
    return IsAddress(dir) ? absl::OkStatus() : local_.SyncDir(dir);
  }

  void CopyMode(const std::string& from, const std::string& to) override {
    if (!IsAddress(from) && !IsAddress(to)) local_.CopyMode(from, to);
  }

  absl::StatusOr<std::unique_ptr<FileLock>> TryLock(const std::string& path) override {
    return IsAddress(path) ? FileSystem::IsLocked(path).status() : local_.TryLock(path);
  }

  absl::StatusOr<bool> IsLocked(const std::string& path) override {
    return IsAddress(path) ? FileSystem::IsLocked(path) : local_.IsLocked(path);
  }

  std::string Resolve(const std::string& path) override {
    return IsAddress(path) ? PlainAddress(path) : local_.Resolve(path);
  }

  Mount MountOf(const std::string& path) override {
    return IsAddress(path) ? Mount{TopOf(path), "rclone"} : local_.MountOf(path);
  }

 private:
  FileSystem& local_;
  Listings& listings_ = TheListings();
};

}  // namespace

std::unique_ptr<FileSystem> WithAddresses(FileSystem& local) {
  return std::make_unique<AddressFileSystem>(local);
}

absl::Status CopyObject(const std::string& from, const std::string& to) {
  RETURN_IF_ERROR(WriteGuard::CheckAll());
  const auto copied = CallRclone("write", to, {"copyto", RcloneName(from)});
  TheListings().NoteChanged(to);
  RETURN_IF_ERROR(copied.status());
  return TheListings().StatInFolder(to).status();  // It also succeeds if `from` is gone.
}

void ExpectReads(const std::vector<std::string>& paths) {
  if (!paths.empty() && IsAddress(paths[0])) FetchTogether(TheListings(), paths);
}

void CancelStoreCallsWhile(const std::atomic<bool>& cancelled) {
  RcloneCall::CancelWhile(cancelled);
}

}  // namespace relight
