// What a subdirectory of checkpoints or frozen sets holds. It trusts no name: Drive may have undone
// a rename, made twins, or delivered only some of the files.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/fs/file_system.h"
#include "checkpoint/store/layout.h"
#include "proto/manifest/manifest.pb.h"

namespace relight {

// A folder with a name of ours.
struct Folder {
  enum Stage { kPublished, kPartial, kTrash };

  std::string path;
  std::string name;               // Without twin mark and ending.
  std::optional<pb::StateId> id;  // As a checkpoint's name gives it.
  Stage stage = kPublished;
  bool is_link = false;
  std::vector<std::string> manifests;  // Paths, with those of twins.
  std::vector<std::string> tensor_files;
  std::multimap<std::string, std::string> part_files;  // Of ranks 1 and up: paths by plain name.
  bool has_other_files = false;
  absl::Status problem;  // Why it could not be listed.
};

Folder ReadFolder(FileSystem& fs, const std::string& path);

// Every folder of ours in a subdirectory of `root`, by its name alone.
absl::StatusOr<std::vector<Folder>> NameFolders(FileSystem& fs, const std::string& root,
                                                std::string_view subdir);

// Those that were not published or were being removed, and all others of their names.
absl::StatusOr<std::vector<Folder>> ReadUnsettledFolders(FileSystem& fs, const std::string& root,
                                                         std::string_view subdir);

// A checkpoint or frozen set, or what is left of one. An unpublished folder counts once it has a
// manifest, since that is written last.
struct Copy {
  Folder folder;
  pb::StateId id;
  std::string manifest_path;
  std::string tensor_path;  // Perhaps in a twin of the folder.
  absl::Status problem;     // As in Candidate.
  // The manifest without its entries and locations, if it can be read.
  std::optional<pb::Manifest> summary;
  int64_t modified_unix_ms = 0;  // Of the tensor file.

  bool whole() const { return problem.ok(); }
};

// The copies in these folders: newest first, and for each state the most trusted first.
std::vector<Copy> FindCopies(FileSystem& fs, const std::vector<Folder>& folders);

// The copies in a subdirectory, but for the folders that `skip` picks by name. Repeated if a save
// or a removal got in between.
absl::StatusOr<std::vector<Copy>> Survey(FileSystem& fs, const std::string& root,
                                         std::string_view subdir,
                                         const std::function<bool(const Folder&)>& skip = nullptr);

// The newest whole checkpoint that counts, among `named`. Reads no older one.
std::optional<Copy> NewestCopy(FileSystem& fs, const std::vector<Folder>& named,
                               const pb::History& history);

inline bool LeftEarly(const Copy& copy) {
  return copy.summary && copy.summary->state().left_early();
}

// Whether a checkpoint is neither abandoned nor of a run that was set aside.
bool Counts(const Copy& copy, const pb::History& history);

// kMismatched if one of the checkpoints has a newer format or belongs to another run.
absl::Status CheckOwnership(const std::vector<Copy>& copies, const pb::History& history);

}  // namespace relight
