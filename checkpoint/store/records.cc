#include "checkpoint/store/records.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/fs/rclone/stores.h"
#include "checkpoint/store/layout.h"
#include "checkpoint/store/lineage.h"

namespace relight {
namespace {

// The run's name comes from a file, so it must not steer the path.
std::string FileName(const pb::History& history) {
  const std::string& run = history.run_id();
  const bool plain = run.size() <= 64 && std::all_of(run.begin(), run.end(), absl::ascii_isalnum);
  return absl::StrCat(plain ? run : absl::StrCat(Crc32c(run)), "-", CurrentLineage(history), ".pb");
}

}  // namespace

absl::StatusOr<std::vector<HistoryFile>> ReadHistoryFiles(FileSystem& fs, const std::string& root) {
  std::vector<HistoryFile> files;
  ASSIGN_OR_RETURN(const auto subdirs, FindWithTwins(fs, root, kLineageSubdir));
  for (const std::string& subdir : subdirs) {
    ASSIGN_OR_RETURN(const auto names, ListIfPresent(fs, subdir));
    std::vector<std::string> paths;
    paths.reserve(names.size());
    for (const std::string& name : names) paths.push_back(JoinPath(subdir, name));
    ExpectReads(paths);
    for (const std::string& name : names) {
      const std::string plain = WithoutTwinMark(name);
      std::string_view stem = plain;
      const bool partial = absl::ConsumeSuffix(&stem, kPartialEnding);
      HistoryFile file;
      if (name[0] == '.' || !absl::ConsumeSuffix(&stem, ".pb") ||
          !absl::SimpleAtoi(stem.substr(stem.rfind('-') + 1), &file.lineage)) {
        continue;
      }
      file.path = JoinPath(subdir, name);
      const auto record = ReadRecord<pb::HistoryRecord>(fs, file.path);
      if (record.ok()) {
        file.history = record->history();
      } else {
        if (!IsDamage(record.status())) return record.status();
        if (partial || absl::IsNotFound(record.status())) continue;
        file.history = record.status();
      }
      files.push_back(std::move(file));
    }
  }
  return files;
}

absl::StatusOr<std::string> WriteHistoryFile(FileSystem& fs, const std::string& root,
                                             const pb::History& history) {
  pb::HistoryRecord record;
  record.set_format_version(kFormatVersion);
  *record.mutable_history() = history;
  const std::string bytes = EncodeRecord(record);
  const std::string subdir = JoinPath(root, kLineageSubdir);
  std::string path = JoinPath(subdir, FileName(history));

  RETURN_IF_ERROR(EnsureDir(fs, subdir));
  const bool present = ReadWholeFile(fs, path, bytes.size()).value_or("") == bytes;
  RETURN_IF_ERROR(present ? fs.SyncDir(subdir) : ReplaceFile(fs, path, bytes));
  return path;
}

absl::StatusOr<std::optional<pb::RunRecord>> ReadRunRecord(FileSystem& fs,
                                                           const std::string& root) {
  auto record = ReadRecord<pb::RunRecord>(fs, JoinPath(root, kRunRecordName));
  if (record.ok()) return *std::move(record);
  if (IsDamage(record.status())) return std::nullopt;
  return record.status();
}

absl::Status WriteRunRecord(FileSystem& fs, const std::string& root, pb::RunRecord record) {
  record.set_format_version(kFormatVersion);
  record.clear_crc32c();
  const std::string bytes = EncodeRecord(record);
  const std::string path = JoinPath(root, kRunRecordName);
  if (ReadWholeFile(fs, path, bytes.size()).value_or("") == bytes) return absl::OkStatus();
  return ReplaceFile(fs, path, bytes);
}

}  // namespace relight
