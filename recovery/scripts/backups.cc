#include "recovery/scripts/backups.h"

#include <filesystem>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "recovery/scripts/copies.h"

namespace relight {
namespace {

using scripts::Copy;

std::string Backups(const std::string& run_dir, bool first_of_command) {
  return JoinPath(run_dir, first_of_command ? "before-restart" : "before-restart/later");
}

bool HasCopyOf(const std::string& root, const ScriptCheckpoint& checkpoint) {
  const absl::StatusOr<scripts::Copies> copies = scripts::ListCopies(root);
  return copies.ok() && absl::c_any_of(copies->finished, [&](const Copy& copy) {
           return copy.original() == checkpoint && scripts::LooksWhole(copy);
         });
}

absl::Status WriteBackup(const ScriptCheckpoint& checkpoint, const std::string& root) {
  RETURN_IF_ERROR(EnsureDirs(RealFileSystem(), root));
  ASSIGN_OR_RETURN(const scripts::Copies copies, scripts::ListCopies(root));
  for (const std::string& dir : copies.unfinished) RETURN_IF_ERROR(scripts::RemoveCopy(dir));
  for (size_t i = 1; i < copies.finished.size(); ++i) {
    RETURN_IF_ERROR(scripts::RemoveCopy(copies.finished[i].dir));
  }
  std::error_code unknown;  // Gives the largest number.
  if (std::filesystem::space(root, unknown).available / 2 < checkpoint.bytes) {
    return absl::ResourceExhaustedError(absl::StrCat(root, " has too little room"));
  }
  return scripts::WriteCopy(checkpoint, root, copies.last_number + 1).status();
}

}  // namespace

absl::Status BackUpScriptCheckpoint(const std::string& path, const std::string& run_dir,
                                    const std::string& mirror_dir, bool first_of_command) {
  const ScriptCheckpoint checkpoint = DescribeScriptCheckpoint(path);
  const std::string root = Backups(run_dir, first_of_command);
  if (checkpoint.bytes == 0 || HasCopyOf(Backups(run_dir, true), checkpoint) ||
      HasCopyOf(root, checkpoint)) {
    return absl::OkStatus();
  }
  const absl::Status written = WriteBackup(checkpoint, root);
  if (written.ok() || (!mirror_dir.empty() && HasCopyOf(mirror_dir, checkpoint))) {
    return absl::OkStatus();
  }
  return WithContext(absl::StrCat("cannot keep a copy of ", path), written);
}

absl::StatusOr<std::string> FetchEarlierVersion(const std::string& path, const std::string& run_dir,
                                                const std::string& mirror_dir) {
  const ScriptCheckpoint suspect = DescribeScriptCheckpoint(path);
  std::vector<Copy> earlier;
  for (const std::string& root : {Backups(run_dir, true), Backups(run_dir, false), mirror_dir}) {
    if (root.empty()) continue;
    ASSIGN_OR_RETURN(const scripts::Copies copies, scripts::ListCopies(root));
    absl::c_copy_if(copies.finished, std::back_inserter(earlier), [&](const Copy& copy) {
      return copy.manifest.path() == path && copy.original().modified_ns < suspect.modified_ns;
    });
  }
  absl::c_stable_sort(earlier, [](const Copy& a, const Copy& b) {
    return a.original().modified_ns > b.original().modified_ns;
  });
  std::string place = absl::StrCat(run_dir, "/earlier/", NameOf(path));
  for (const Copy& copy : earlier) {
    absl::Status restored = scripts::RestoreCopy(copy, place);
    if (restored.ok()) return place;
    if (!absl::IsDataLoss(restored)) return restored;
  }
  return "";
}

}  // namespace relight
