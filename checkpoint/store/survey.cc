#include "checkpoint/store/survey.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/fs/rclone/stores.h"
#include "checkpoint/fs/traits.h"
#include "checkpoint/store/lineage.h"

namespace relight {
namespace {

Folder Named(const std::string& path) {
  const std::string plain = WithoutTwinMark(NameOf(path));
  std::string_view name = plain;
  Folder folder;
  if (absl::ConsumeSuffix(&name, kPartialEnding)) {
    folder.stage = Folder::kPartial;
  } else if (absl::ConsumeSuffix(&name, kTrashEnding)) {
    folder.stage = Folder::kTrash;
  }
  folder.path = path;
  folder.name = name;
  folder.id = ParseCheckpointName(name);
  return folder;
}

absl::StatusOr<std::vector<std::string>> PathsIn(FileSystem& fs, const std::string& root,
                                                 std::string_view subdir) {
  ASSIGN_OR_RETURN(const auto subdirs, FindWithTwins(fs, root, subdir));
  std::vector<std::string> paths;
  for (const std::string& dir : subdirs) {
    // A subdirectory that is named but not there, such as a link to an unmounted disk, is not
    // empty.
    ASSIGN_OR_RETURN(const auto names, fs.List(dir));
    for (const std::string& name : names) paths.push_back(JoinPath(dir, name));
  }
  return paths;
}

std::vector<Folder> OursAmong(const std::vector<std::string>& paths, std::string_view subdir) {
  std::vector<Folder> folders;
  folders.reserve(paths.size());
  for (const std::string& path : paths) {
    Folder folder = Named(path);
    if (subdir == kFrozenSubdir ? ParseFrozenName(folder.name).has_value()
                                : folder.id.has_value()) {
      folders.push_back(std::move(folder));
    }
  }
  return folders;
}

std::vector<Folder> ReadFolders(FileSystem& fs, const std::vector<Folder>& named,
                                absl::FunctionRef<bool(const Folder&)> wanted) {
  std::vector<Folder> folders;
  for (const Folder& folder : named) {
    if (wanted(folder)) folders.push_back(ReadFolder(fs, folder.path));
  }
  return folders;
}

// The copy as it is if no manifest can be read.
Copy Unread(const Folder& folder, const std::string& manifest_path, absl::Status problem) {
  Copy copy;
  copy.folder = folder;
  copy.id = folder.id.value_or(pb::StateId());
  copy.manifest_path = manifest_path;
  copy.tensor_path = JoinPath(folder.path, kTensorFileName);
  copy.problem = std::move(problem);
  return copy;
}

absl::Status FindPartFile(FileSystem& fs, const Folder& folder, const std::string& name,
                          uint64_t bytes) {
  absl::Status problem = absl::NotFoundError(JoinPath(folder.path, name) + " is missing");
  for (auto [file, end] = folder.part_files.equal_range(name); file != end; ++file) {
    ASSIGN_OR_RETURN(const FileInfo info, fs.Stat(file->second));
    if (info.size == bytes) return absl::OkStatus();
    problem = absl::DataLossError(
        absl::StrCat(file->second, " has ", info.size, " bytes instead of ", bytes));
  }
  return problem;
}

absl::Status FindParts(FileSystem& fs, const Folder& folder, const pb::Manifest& manifest) {
  if (manifest.parts_size() + 1 < manifest.state().ranks()) {
    return absl::DataLossError(folder.path + " has one rank's manifest in place of that of all");
  }
  for (int rank = 1; rank <= manifest.parts_size(); ++rank) {
    const pb::Part& part = manifest.parts(rank - 1);
    RETURN_IF_ERROR(FindPartFile(fs, folder, PartManifestName(rank), part.manifest_bytes()));
    RETURN_IF_ERROR(FindPartFile(fs, folder, TensorFileName(rank), part.tensor_file_bytes()));
  }
  return absl::OkStatus();
}

// Pairs a manifest with each tensor file that may be its own. `spares` are those in the twins of
// its folder.
void AddCopies(FileSystem& fs, const Folder& folder, const std::string& manifest_path,
               const std::vector<std::string>& spares, std::vector<Copy>& copies) {
  const auto bytes = ReadWholeFile(fs, manifest_path, kMaxRecordBytes);
  const auto manifest = bytes.ok() ? DecodeSummary(*bytes, manifest_path) : bytes.status();
  Copy copy = Unread(folder, manifest_path, manifest.status());
  if (!manifest.ok()) {
    if (folder.stage == Folder::kPublished || !IsDamage(copy.problem)) copies.push_back(copy);
    return;
  }

  copy.id = manifest->state().id();
  copy.problem = absl::NotFoundError(copy.tensor_path + " is missing");
  std::vector<Copy> pairs;
  for (const auto* paths : {&folder.tensor_files, &spares}) {
    if (!pairs.empty()) break;
    for (const std::string& path : *paths) {
      const auto info = fs.Stat(path);
      absl::Status fits = info.status();
      if (info.ok() && info->size != manifest->tensor_files(0).bytes()) {
        // Only the entries can tell where it is cut off.
        const auto whole = DecodeManifest(*bytes, manifest_path);
        fits = whole.ok() ? CheckTensorFileSize(*whole, path, info->size) : whole.status();
      }
      if (!fits.ok()) {
        if (IsDamage(copy.problem)) copy.problem = fits;
        continue;
      }
      Copy& pair = pairs.emplace_back(copy);
      pair.tensor_path = path;
      pair.problem = FindParts(fs, folder, *manifest);
      pair.modified_unix_ms = info->modified_unix_ms;
    }
  }
  if (pairs.empty()) pairs.push_back(std::move(copy));

  for (Copy& pair : pairs) {
    pair.summary = *manifest;
    copies.push_back(std::move(pair));
  }
}

auto Trust(const Copy& copy) {
  return std::make_tuple(copy.whole(), copy.folder.stage == Folder::kPublished,
                         copy.summary ? copy.summary->written_unix_ms() : 0);
}

}  // namespace

Folder ReadFolder(FileSystem& fs, const std::string& path) {
  Folder folder = Named(path);
  const auto info = fs.Stat(path);
  folder.is_link = !info.ok() || info->has_other_names;
  if (info.ok() && !info->is_directory) {
    folder.has_other_files = true;
    return folder;
  }
  const auto names = info.ok() ? fs.List(path) : info.status();
  folder.problem = names.status();
  for (const std::string& name : names.value_or(std::vector<std::string>())) {
    const std::string plain = WithoutTwinMark(name);
    if (plain == kManifestName || plain == kTensorFileName) {
      auto& paths = plain == kManifestName ? folder.manifests : folder.tensor_files;
      paths.insert(plain == name ? paths.begin() : paths.end(), JoinPath(path, name));
    } else if (RankOfFile(plain) > 0) {
      folder.part_files.emplace(plain, JoinPath(path, name));
    } else {
      folder.has_other_files = true;
    }
  }
  return folder;
}

absl::StatusOr<std::vector<Folder>> NameFolders(FileSystem& fs, const std::string& root,
                                                std::string_view subdir) {
  ASSIGN_OR_RETURN(const auto paths, PathsIn(fs, root, subdir));
  return OursAmong(paths, subdir);
}

absl::StatusOr<std::vector<Folder>> ReadUnsettledFolders(FileSystem& fs, const std::string& root,
                                                         std::string_view subdir) {
  ASSIGN_OR_RETURN(const auto paths, PathsIn(fs, root, subdir));
  std::set<std::string> names;
  for (const std::string& path : paths) {
    if (path.find('.', path.rfind('/')) != std::string::npos) names.insert(Named(path).name);
  }
  if (names.empty()) return std::vector<Folder>();
  return ReadFolders(fs, OursAmong(paths, subdir),
                     [&](const Folder& folder) { return names.count(folder.name) != 0; });
}

std::vector<Copy> FindCopies(FileSystem& fs, const std::vector<Folder>& folders) {
  std::map<std::string, std::vector<std::string>> tensor_files;
  std::vector<std::string> manifests;
  for (const Folder& folder : folders) {
    if (folder.stage == Folder::kTrash) continue;
    manifests.insert(manifests.end(), folder.manifests.begin(), folder.manifests.end());
    auto& paths = tensor_files[folder.name];
    paths.insert(paths.end(), folder.tensor_files.begin(), folder.tensor_files.end());
  }
  ExpectReads(manifests);

  std::vector<Copy> copies;
  for (const Folder& folder : folders) {
    if (folder.stage == Folder::kTrash) continue;
    for (const std::string& path : folder.manifests) {
      AddCopies(fs, folder, path, tensor_files[folder.name], copies);
    }
    const std::string path = JoinPath(folder.path, kManifestName);
    const bool only_others = folder.has_other_files && folder.tensor_files.empty();
    if (!IsDamage(folder.problem) && !folder.problem.ok()) {
      copies.push_back(Unread(folder, path, folder.problem));
    } else if (folder.manifests.empty() && folder.stage == Folder::kPublished && !only_others) {
      Copy& copy =
          copies.emplace_back(Unread(folder, path, absl::NotFoundError(path + " is missing")));
      // There it is written under its own name, and was cut short.
      if (HoldsObjects(fs.MountOf(folder.path))) copy.folder.stage = Folder::kPartial;
    }
  }
  std::stable_sort(copies.begin(), copies.end(), [](const Copy& a, const Copy& b) {
    return SameState(a.id, b.id) ? Trust(a) > Trust(b) : Newer(a.id, b.id);
  });
  return copies;
}

absl::StatusOr<std::vector<Copy>> Survey(FileSystem& fs, const std::string& root,
                                         std::string_view subdir,
                                         const std::function<bool(const Folder&)>& skip) {
  constexpr int kMaxTries = 20;
  const auto wanted = [&](const Folder& folder) { return skip == nullptr || !skip(folder); };
  ASSIGN_OR_RETURN(auto paths, PathsIn(fs, root, subdir));
  for (int tries = 1;; ++tries) {
    std::vector<Copy> copies = FindCopies(fs, ReadFolders(fs, OursAmong(paths, subdir), wanted));
    ASSIGN_OR_RETURN(auto paths_now, PathsIn(fs, root, subdir));
    if (paths_now == paths || tries == kMaxTries) return copies;
    paths = std::move(paths_now);
  }
}

std::optional<Copy> NewestCopy(FileSystem& fs, const std::vector<Folder>& named,
                               const pb::History& history) {
  for (const Folder* tried = nullptr;;) {
    const Folder* next = nullptr;
    for (const Folder& folder : named) {
      if (tried != nullptr && !Newer(*tried->id, *folder.id)) continue;
      if (next == nullptr || Newer(*folder.id, *next->id)) next = &folder;
    }
    if (next == nullptr) return std::nullopt;
    tried = next;
    if (IsAbandoned(history, *next->id)) continue;
    const auto is_its = [&](const Folder& folder) { return folder.name == next->name; };
    for (Copy& copy : FindCopies(fs, ReadFolders(fs, named, is_its))) {
      if (copy.whole() && Counts(copy, history)) return std::move(copy);
    }
  }
}

bool Counts(const Copy& copy, const pb::History& history) {
  if (copy.folder.stage == Folder::kPartial && !copy.summary && IsDamage(copy.problem))
    return false;
  if (copy.summary && Replaces(history, copy.summary->state().run_id())) return false;
  return !IsAbandoned(history, copy.id);
}

absl::Status CheckOwnership(const std::vector<Copy>& copies, const pb::History& history) {
  for (const Copy& copy : copies) {
    if (!copy.problem.ok() && !ConcernsOneCopy(copy.problem)) return copy.problem;
    if (!copy.summary || history.run_id().empty()) continue;
    const std::string& run_id = copy.summary->state().run_id();
    if (run_id == history.run_id() || Replaces(history, run_id)) continue;
    return MismatchError(absl::StrCat(copy.folder.path, " belongs to run ", Quoted(run_id),
                                      ", but this is run ", Quoted(history.run_id()),
                                      ". Give each run its own directory and its own mirror."));
  }
  return absl::OkStatus();
}

}  // namespace relight
