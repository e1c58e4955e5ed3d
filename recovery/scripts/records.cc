#include "recovery/scripts/records.h"

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "proto/scripts/copy.pb.h"

namespace relight {

absl::Status WriteScriptRecord(const std::string& run_dir, std::string_view record,
                               const std::vector<ScriptCheckpoint>& checkpoints) {
  pb::ScriptCheckpoints list;
  for (const ScriptCheckpoint& checkpoint : checkpoints) {
    pb::ScriptCopy& entry = *list.add_checkpoints();
    entry.set_path(checkpoint.path);
    entry.set_modified_unix_ns(checkpoint.modified_ns);
    entry.set_size(checkpoint.bytes);
  }
  return ReplaceFile(RealFileSystem(), JoinPath(run_dir, record), list.SerializeAsString());
}

absl::StatusOr<std::vector<ScriptCheckpoint>> ReadScriptRecord(const std::string& run_dir,
                                                               std::string_view record) {
  constexpr uint64_t kLargestRecord = 64 << 20;
  std::vector<ScriptCheckpoint> checkpoints;
  const std::string path = JoinPath(run_dir, record);
  const absl::StatusOr<std::string> bytes = ReadWholeFile(RealFileSystem(), path, kLargestRecord);
  if (absl::IsNotFound(bytes.status())) return checkpoints;
  RETURN_IF_ERROR(bytes.status());
  pb::ScriptCheckpoints list;
  if (!list.ParseFromString(*bytes)) {
    return NoGoodStateError(
        absl::StrCat(path,
                     " is damaged. It said which of the script's checkpoints count. "
                     "Delete it, and move away those that should not."));
  }
  for (const pb::ScriptCopy& entry : list.checkpoints()) {
    checkpoints.push_back({entry.path(), entry.modified_unix_ns(), entry.size()});
  }
  return checkpoints;
}

absl::Status DisownWrittenScriptCheckpoints(const std::string& run_dir) {
  ASSIGN_OR_RETURN(auto disowned, ReadScriptRecord(run_dir, kDisownedRecord));
  ASSIGN_OR_RETURN(const auto written, ReadScriptRecord(run_dir, kWrittenRecord));
  disowned.insert(disowned.end(), written.begin(), written.end());
  return WriteScriptRecord(run_dir, kDisownedRecord, disowned);
}

}  // namespace relight
