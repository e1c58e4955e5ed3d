#include "checkpoint/store/transfer.h"

#include <utility>
#include <vector>

#include "base/status_macros.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/format/reader.h"
#include "checkpoint/format/record.h"
#include "checkpoint/store/commit.h"
#include "checkpoint/store/parts.h"
#include "checkpoint/store/safe_writes.h"

namespace relight {
namespace {

class CountingFile final : public WritableFile {
 public:
  CountingFile(WritableFile& file, uint64_t& count) : file_(file), count_(count) {}

  absl::Status Append(std::string_view bytes) override {
    RETURN_IF_ERROR(file_.Append(bytes));
    count_ += bytes.size();
    return absl::OkStatus();
  }
  absl::Status SyncAndClose() override { return file_.SyncAndClose(); }

 private:
  WritableFile& file_;
  uint64_t& count_;
};

absl::Status CopyTensorFile(FileSystem& fs, Reader& reader, const std::string& from,
                            const std::string& path, absl::Status& original, uint64_t& sent_bytes) {
  const uint64_t bytes = reader.manifest().tensor_files(0).bytes();
  return WriteAndSync(fs, path, bytes, /*read_back=*/true, [&](WritableFile& file) {
    fs.CopyMode(from, path);
    CountingFile counting(file, sent_bytes);
    absl::Status copied = reader.CopyTensorFile(counting);
    if (absl::IsDataLoss(copied)) original = copied;  // No write fails with this code.
    return copied;
  });
}

// Gives the manifest's bytes. Sets `original` to what is wrong with the copy, if anything.
absl::StatusOr<std::string> CopyTensors(FileSystem& fs, const Copy& copy, const std::string& path,
                                        absl::Status& original, uint64_t& sent_bytes) {
  auto bytes = ReadWholeFile(fs, copy.manifest_path, kMaxRecordBytes);
  auto manifest = bytes.ok() ? DecodeManifest(*bytes, copy.manifest_path) : bytes.status();
  auto reader =
      manifest.ok() ? Reader::Open(fs, *std::move(manifest), copy.tensor_path) : manifest.status();
  RETURN_IF_ERROR(original = reader.status());
  // All are open before the first is sent, so that pruning cannot take a slow copy's later parts.
  std::vector<std::pair<OpenedPart, std::string>> parts;
  for (int rank = 1; rank <= reader->manifest().parts_size(); ++rank) {
    auto part = OpenPart(fs, copy.folder.path, reader->manifest(), rank);
    auto record =
        part.ok() ? ReadWholeFile(fs, part->manifest_path, kMaxRecordBytes) : part.status();
    RETURN_IF_ERROR(original = record.status());
    parts.emplace_back(*std::move(part), *std::move(record));
  }

  const std::string folder = ParentOf(path);
  fs.CopyMode(copy.folder.path, folder);
  RETURN_IF_ERROR(CopyTensorFile(fs, *reader, copy.tensor_path, path, original, sent_bytes));
  int rank = 0;
  for (auto& [part, record] : parts) {
    ++rank;
    RETURN_IF_ERROR(CopyTensorFile(fs, part.reader, copy.tensor_path,
                                   JoinPath(folder, TensorFileName(rank)), original, sent_bytes));
    RETURN_IF_ERROR(
        WriteManifest(fs, JoinPath(folder, PartManifestName(rank)), record, /*read_back=*/true));
  }
  return bytes;
}

absl::StatusOr<Copy> FindFrozen(FileSystem& fs, const std::string& root, uint64_t frozen_id) {
  const std::string name = FrozenName(frozen_id);
  const auto is_another = [&](const Folder& folder) { return folder.name != name; };
  ASSIGN_OR_RETURN(std::vector<Copy> sets, Survey(fs, root, kFrozenSubdir, is_another));
  if (!sets.empty() && sets.front().whole()) return std::move(sets.front());
  for (const Copy& set : sets) {
    if (!IsDamage(set.problem)) return set.problem;
  }
  return absl::DataLossError("the frozen set " + name + " is missing or damaged");
}

}  // namespace

Transferred Transfer(FileSystem& fs, const Copy& copy, const std::string& to_root,
                     std::string_view subdir, const std::string& name) {
  absl::Status original;
  uint64_t sent_bytes = 0;
  const Destination to{to_root, subdir, name, copy.summary->state().run_id(), true};
  const auto sent = Commit(fs, to, [&](const std::string& path) {
    return CopyTensors(fs, copy, path, original, sent_bytes);
  });
  if (sent.ok()) fs.CopyMode(copy.manifest_path, JoinPath(*sent, kManifestName));
  return {IsDamage(original) ? original : sent.status(), IsDamage(original), sent_bytes};
}

std::set<uint64_t> FrozenIdsOf(const pb::Manifest& checkpoint) {
  std::set<uint64_t> ids = {checkpoint.state().frozen_id(), checkpoint.state().own_frozen_id()};
  for (const pb::Part& part : checkpoint.parts()) ids.insert(part.own_frozen_id());
  ids.erase(0);
  return ids;
}

Transferred TransferFrozen(FileSystem& fs, const std::set<uint64_t>& frozen_ids,
                           const std::string& from_root, const std::string& to_root) {
  Transferred all;
  for (const uint64_t id : frozen_ids) {
    if (id == 0) continue;
    const absl::Status there = FindFrozen(fs, to_root, id).status();
    if (there.ok()) continue;
    if (!absl::IsDataLoss(there)) return {there, false, all.sent_bytes};
    const absl::StatusOr<Copy> set = FindFrozen(fs, from_root, id);
    Transferred one = set.ok() ? Transfer(fs, *set, to_root, kFrozenSubdir, FrozenName(id))
                               : Transferred{set.status(), absl::IsDataLoss(set.status())};
    one.sent_bytes = all.sent_bytes += one.sent_bytes;
    if (!one.status.ok() && !one.original_is_damaged) return one;
    if (all.status.ok()) all = std::move(one);
  }
  return all;
}

}  // namespace relight
