#include "checkpoint/reading/target.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/store/history.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/mirror_folder.h"
#include "checkpoint/store/survey.h"

namespace relight {
namespace {

// Spelled as the user did, where that is possible.
std::string Above(const std::string& dir) {
  const std::string name = NameOf(dir);
  return name == "." || name == ".." ? ParentOf(RealFileSystem().Resolve(dir)) : ParentOf(dir);
}

// A full disk sends the newest checkpoints to the mirror alone.
void AddNewerFromMirror(FileSystem& fs, const std::string& dir, const pb::History& history,
                        std::vector<Candidate>& candidates) {
  const std::string mirror = RecordedMirror(fs, dir);
  if (mirror.empty()) return;
  const absl::StatusOr<Listing> there = Store(fs, mirror).List(history);
  if (!there.ok()) return;
  const auto end = absl::c_find_if(there->candidates, [&](const Candidate& one) {
    return !candidates.empty() && !Newer(one.id, candidates.front().id);
  });
  candidates.insert(candidates.begin(), there->candidates.begin(), end);
}

absl::StatusOr<Target> RunTarget(FileSystem& fs, const std::string& dir) {
  ASSIGN_OR_RETURN(const pb::History history, ReadHistory(fs, dir, ""));
  ASSIGN_OR_RETURN(Listing listing, Store(fs, dir).List(history));
  AddNewerFromMirror(fs, dir, history, listing.candidates);
  if (listing.candidates.empty()) {
    return NoGoodStateError(absl::StrCat(dir, " holds no checkpoint of Relight's."));
  }
  return Target{dir, true, std::move(listing.candidates)};
}

Target FolderTarget(FileSystem& fs, Folder folder) {
  folder.stage = Folder::kPublished;  // Asked for by name, it is checked whatever its name.
  folder.has_other_files = false;
  Target target{Above(Above(folder.path)), false, {}};
  for (const Copy& copy : FindCopies(fs, {folder})) {
    target.candidates.push_back(
        {copy.id, folder.path, false, copy.problem, copy.manifest_path, copy.tensor_path});
  }
  return target;
}

// What exists here under that name wins.
absl::StatusOr<std::string> LocalPathOrAddress(FileSystem& fs, const std::string& given) {
  if (!IsAddress(given) || fs.Stat(AsLocalPath(given)).ok()) return AsLocalPath(given);
  if (const absl::Status status = CheckNoCredentials(given); !status.ok()) {
    return MisuseError(status.message());
  }
  return PlainAddress(given);
}

}  // namespace

absl::StatusOr<Target> FindTarget(const std::string& given) {
  FileSystem& fs = RealFileSystem();
  ASSIGN_OR_RETURN(const std::string path, LocalPathOrAddress(fs, given));
  const auto info = fs.Stat(path);
  if (IsAddress(path) && !absl::IsNotFound(info.status())) RETURN_IF_ERROR(info.status());
  if (!info.ok()) return MisuseError(info.status().message());
  const std::string name = WithoutTwinMark(NameOf(path));
  if (!info->is_directory) {
    if (name == kManifestName || RankOfFile(name)) {
      return FolderTarget(fs, ReadFolder(fs, ParentOf(path)));
    }
    return NoGoodStateError(absl::StrCat(path,
                                         " is not part of a Relight checkpoint, whose files are ",
                                         kManifestName, " and ", kTensorFileName, "."));
  }

  ASSIGN_OR_RETURN(const auto subdirs, FindWithTwins(fs, path, kCheckpointsSubdir));
  if (!subdirs.empty()) return RunTarget(fs, path);
  Folder folder = ReadFolder(fs, path);
  if (!folder.manifests.empty() || !folder.tensor_files.empty() ||
      ParseCheckpointName(folder.name)) {
    return FolderTarget(fs, std::move(folder));
  }
  const bool is_subdir = WithoutTwinMark(NameOf(fs.Resolve(path))) == kCheckpointsSubdir;
  return RunTarget(fs, is_subdir ? Above(path) : path);
}

absl::StatusOr<std::vector<Reader>> OpenFrozenOf(const Target& target, const Candidate& candidate,
                                                 const pb::State& state) {
  const std::string name = WithoutTwinMark(NameOf(RealFileSystem().Resolve(candidate.path)));
  std::vector<Reader> sets;
  for (const uint64_t id : {state.frozen_id(), state.own_frozen_id()}) {
    if (id == 0 || name == FrozenName(id)) continue;
    auto frozen = Store(RealFileSystem(), target.run_dir).OpenFrozen(id);
    if (!frozen.ok()) return WithContext(candidate.path, frozen.status());
    sets.push_back(*std::move(frozen));
  }
  return sets;
}

}  // namespace relight
