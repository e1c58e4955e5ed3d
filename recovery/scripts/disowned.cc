#include "recovery/scripts/disowned.h"

#include "absl/strings/str_cat.h"
#include "base/exit_code.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "proto/scripts/copy.pb.h"

namespace relight {
namespace {

constexpr uint64_t kLargestRecord = 64 << 20;

std::string RecordPath(const std::string& run_dir) { return JoinPath(run_dir, "before-fresh.pb"); }

}  // namespace

absl::Status DisownScriptCheckpoints(std::string_view glob, const std::string& run_dir) {
  pb::DisownedCheckpoints record;
  for (const ScriptCheckpoint& checkpoint : FindScriptCheckpoints(glob)) {
    pb::ScriptCopy& entry = *record.add_checkpoints();
    entry.set_path(checkpoint.path);
    entry.set_modified_unix_ns(checkpoint.modified_ns);
    entry.set_size(checkpoint.bytes);
  }
  FileSystem& fs = RealFileSystem();
  const std::string staging = RecordPath(run_dir) + ".partial";
  RETURN_IF_ERROR(TruncateAndRemove(fs, staging));
  RETURN_IF_ERROR(WriteWholeFile(fs, staging, record.SerializeAsString()));
  RETURN_IF_ERROR(fs.Rename(staging, RecordPath(run_dir)));
  return fs.SyncDir(run_dir);
}

absl::StatusOr<std::vector<ScriptCheckpoint>> ReadDisowned(const std::string& run_dir) {
  std::vector<ScriptCheckpoint> disowned;
  const std::string path = RecordPath(run_dir);
  const absl::StatusOr<std::string> bytes = ReadWholeFile(RealFileSystem(), path, kLargestRecord);
  if (absl::IsNotFound(bytes.status())) return disowned;
  RETURN_IF_ERROR(bytes.status());
  pb::DisownedCheckpoints record;
  if (!record.ParseFromString(*bytes)) {
    return ExitError(kExitBadCheckpoint,
                     absl::StrCat(path,
                                  " is damaged. It said which checkpoints were abandoned by "
                                  "--fresh. Delete it, and them."));
  }
  for (const pb::ScriptCopy& entry : record.checkpoints()) {
    disowned.push_back({entry.path(), entry.modified_unix_ns(), entry.size()});
  }
  return disowned;
}

}  // namespace relight
