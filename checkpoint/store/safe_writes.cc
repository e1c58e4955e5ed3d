#include "checkpoint/store/safe_writes.h"

#include <algorithm>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "checkpoint/fs/block_io.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/fs/traits.h"
#include "checkpoint/store/layout.h"

namespace relight {
namespace {

// Sums what passes through it into a file.
class SummingFile final : public WritableFile {
 public:
  explicit SummingFile(WritableFile& file) : file_(file) {}

  absl::Status Append(std::string_view bytes) override {
    size_ += bytes.size();
    crc_ = absl::ExtendCrc32c(crc_, bytes);
    return file_.Append(bytes);
  }
  absl::Status SyncAndClose() override { return file_.SyncAndClose(); }

  absl::Status CompareWith(FileSystem& fs, const std::string& path) const {
    ASSIGN_OR_RETURN(const auto written, fs.Open(path));
    std::vector<Extent> blocks;
    for (uint64_t offset = 0; offset < written->size(); offset += kBlockBytes) {
      blocks.push_back({offset, std::min<uint64_t>(kBlockBytes, written->size() - offset)});
    }
    absl::crc32c_t crc{0};
    Staging staging;
    RETURN_IF_ERROR(ReadExtents(
        *written, blocks, staging,
        [&](size_t, std::string_view bytes) { crc = absl::ExtendCrc32c(crc, bytes); },
        [](size_t, std::string_view) { return absl::OkStatus(); }));
    if (written->size() == size_ && crc == crc_) return absl::OkStatus();
    return absl::DataLossError(path + " does not read back as it was written");
  }

 private:
  WritableFile& file_;
  uint64_t size_ = 0;
  absl::crc32c_t crc_{0};
};

}  // namespace

absl::Status WriteAndSync(FileSystem& fs, const std::string& path, uint64_t bytes, bool read_back,
                          absl::FunctionRef<absl::Status(WritableFile&)> fill) {
  ASSIGN_OR_RETURN(const auto file, fs.Create(path, bytes));
  read_back = read_back && !ConfirmsChecksums(path);
  SummingFile summing(*file);
  RETURN_IF_ERROR(fill(read_back ? summing : *file));
  RETURN_IF_ERROR(file->SyncAndClose());
  return read_back ? summing.CompareWith(fs, path) : absl::OkStatus();
}

absl::Status WriteManifest(FileSystem& fs, const std::string& path, std::string_view bytes,
                           bool read_back) {
  RETURN_IF_ERROR(fs.SyncDir(ParentOf(path)));
  RETURN_IF_ERROR(WriteAndSync(fs, path, bytes.size(), read_back,
                               [&](WritableFile& file) { return file.Append(bytes); }));
  return fs.SyncDir(ParentOf(path));
}

absl::Status EnsureDirsBelow(FileSystem& fs, const std::string& root, const std::string& dir) {
  if (dir.size() <= root.size()) return absl::OkStatus();
  RETURN_IF_ERROR(EnsureDirsBelow(fs, root, ParentOf(dir)));
  return EnsureDir(fs, dir);
}

absl::StatusOr<std::string> UnusedSetAsidePath(FileSystem& fs, const std::string& root,
                                               std::string_view prefix) {
  const std::string dir = JoinPath(root, kSetAsideSubdir);
  ASSIGN_OR_RETURN(const auto taken, ListIfPresent(fs, dir));
  int number = 1;
  while (std::count(taken.begin(), taken.end(), absl::StrCat(prefix, number)) != 0) ++number;
  return JoinPath(dir, absl::StrCat(prefix, number));
}

absl::Status RemoveFile(FileSystem& fs, const std::string& path, const Mount& mount) {
  // Elsewhere, emptying it would disturb a reader, or start an upload that brings the file back.
  const bool empties = mount.is_fuse() && !HoldsObjects(mount);
  const absl::Status removed = empties ? TruncateAndRemove(fs, path) : fs.Remove(path);
  return absl::IsNotFound(removed) ? absl::OkStatus() : removed;
}

}  // namespace relight
