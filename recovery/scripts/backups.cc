#include "recovery/scripts/backups.h"

#include <filesystem>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/store/layout.h"
#include "recovery/scripts/bring_back.h"
#include "recovery/scripts/find.h"

namespace relight {
namespace {

std::string Backups(const pb::Options& options, bool first_of_command) {
  return JoinPath(options.dir(), kBackupsSubdir) + (first_of_command ? "" : "/later");
}

bool HasCopyOf(FileSystem& fs, const std::string& root, const ScriptCheckpoint& checkpoint) {
  const absl::StatusOr<ScriptCopies> copies = ListScriptCopies(fs, root);
  return copies.ok() && absl::c_any_of(copies->finished, [&](const ScriptCopy& copy) {
           return copy.whole && copy.original() == checkpoint;
         });
}

absl::Status WriteBackup(FileSystem& fs, const ScriptCheckpoint& checkpoint,
                         const std::string& root) {
  RETURN_IF_ERROR(EnsureDirs(fs, root));
  ASSIGN_OR_RETURN(ScriptCopies copies, ListScriptCopies(fs, root));
  const auto is_last = [&](const ScriptCopy& copy) { return &copy == copies.finished.data(); };
  RETURN_IF_ERROR(PruneScriptCopies(fs, copies, is_last));
  std::error_code unknown;  // Gives the largest number.
  if (std::filesystem::space(root, unknown).available / 2 < checkpoint.bytes) {
    return absl::ResourceExhaustedError(absl::StrCat(root, " has too little room"));
  }
  return AddScriptCopy(fs, checkpoint, FilesOfScriptCheckpoint, /*read_back=*/false, copies);
}

}  // namespace

absl::Status BackUpScriptCheckpoint(FileSystem& fs, const pb::Options& options,
                                    const std::string& path, bool first_of_command) {
  const ScriptCheckpoint checkpoint = DescribeScriptCheckpoint(path);
  const std::string root = Backups(options, first_of_command);
  if (checkpoint.bytes == 0 || HasCopyOf(fs, Backups(options, true), checkpoint) ||
      HasCopyOf(fs, root, checkpoint)) {
    return absl::OkStatus();
  }
  const absl::Status written = WriteBackup(fs, checkpoint, root);
  if (written.ok() || (!options.mirror().empty() && HasCopyOf(fs, options.mirror(), checkpoint))) {
    return absl::OkStatus();
  }
  return WithContext(absl::StrCat("cannot keep a copy of ", path), written);
}

absl::StatusOr<std::string> FetchEarlierVersion(FileSystem& fs, const pb::Options& options,
                                                const std::string& path) {
  const ScriptCheckpoint suspect = DescribeScriptCheckpoint(path);
  std::vector<ScriptCopy> earlier;
  for (const auto& root : {Backups(options, true), Backups(options, false), options.mirror()}) {
    if (root.empty()) continue;
    ASSIGN_OR_RETURN(const ScriptCopies copies, ListScriptCopies(fs, root));
    absl::c_copy_if(copies.finished, std::back_inserter(earlier), [&](const ScriptCopy& copy) {
      return copy.manifest.path() == path && copy.original().modified_ns < suspect.modified_ns;
    });
  }
  absl::c_stable_sort(earlier, [](const ScriptCopy& a, const ScriptCopy& b) {
    return a.original().modified_ns > b.original().modified_ns;
  });
  std::string place = JoinPath(JoinPath(options.dir(), kEarlierSubdir), NameOf(path));
  for (const ScriptCopy& copy : earlier) {
    absl::Status restored = RestoreScriptCopy(fs, copy, place);
    if (restored.ok()) return place;
    if (!absl::IsDataLoss(restored)) return restored;
  }
  return "";
}

}  // namespace relight
