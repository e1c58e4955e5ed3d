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

std::string Backups(const std::string& run_dir) { return JoinPath(run_dir, "before-restart"); }

bool HasCopyOf(const std::string& root, const ScriptCheckpoint& checkpoint) {
  const absl::StatusOr<scripts::Copies> copies = scripts::ListCopies(root);
  return copies.ok() && absl::c_any_of(copies->finished, [&](const Copy& copy) {
           return copy.original() == checkpoint && scripts::LooksWhole(copy);
         });
}

absl::Status WriteBackup(const ScriptCheckpoint& checkpoint, const std::string& run_dir) {
  ASSIGN_OR_RETURN(const scripts::Copies copies, scripts::ListCopies(Backups(run_dir)));
  for (const std::string& dir : copies.unfinished) RETURN_IF_ERROR(scripts::RemoveCopy(dir));
  // A script that never resumes has done its damage by the second copy.
  for (size_t i = 1; i + 1 < copies.finished.size(); ++i) {
    RETURN_IF_ERROR(scripts::RemoveCopy(copies.finished[i].dir));
  }
  std::error_code unknown;  // Gives the largest number.
  if (std::filesystem::space(run_dir, unknown).available / 2 < checkpoint.bytes) {
    return absl::ResourceExhaustedError(absl::StrCat(run_dir, " has too little room"));
  }
  return scripts::WriteCopy(checkpoint, Backups(run_dir), copies.last_number + 1).status();
}

}  // namespace

absl::Status BackUpScriptCheckpoint(const std::string& path, const std::string& run_dir,
                                    const std::string& mirror_dir) {
  const ScriptCheckpoint checkpoint = DescribeScriptCheckpoint(path);
  if (checkpoint.bytes == 0 || HasCopyOf(Backups(run_dir), checkpoint)) return absl::OkStatus();
  const absl::Status written = WriteBackup(checkpoint, run_dir);
  if (written.ok() || (!mirror_dir.empty() && HasCopyOf(mirror_dir, checkpoint))) {
    return absl::OkStatus();
  }
  return WithContext(absl::StrCat("cannot keep a copy of ", path), written);
}

absl::StatusOr<std::string> FetchEarlierVersion(const std::string& path, const std::string& run_dir,
                                                const std::string& mirror_dir) {
  const ScriptCheckpoint suspect = DescribeScriptCheckpoint(path);
  std::vector<Copy> earlier;
  for (const std::string& root : {Backups(run_dir), mirror_dir}) {
    if (root.empty()) continue;
    ASSIGN_OR_RETURN(const scripts::Copies copies, scripts::ListCopies(root));
    absl::c_copy_if(copies.finished, std::back_inserter(earlier), [&](const Copy& copy) {
      return copy.manifest.path() == path && copy.original().modified_ns < suspect.modified_ns;
    });
  }
  absl::c_stable_sort(earlier, [](const Copy& a, const Copy& b) {
    return a.original().modified_ns > b.original().modified_ns;
  });
  const std::string place = absl::StrCat(run_dir, "/earlier/", NameOf(path));
  for (const Copy& copy : earlier) {
    const absl::Status restored = scripts::RestoreCopy(copy, place);
    if (restored.ok()) return place;
    if (!absl::IsDataLoss(restored)) return restored;
  }
  return "";
}

}  // namespace relight
