// Copies of a script's own checkpoints, in the mirror or a folder like it:
//
//   ROOT/scripts/copy-000007/files/NAME    the file or folder, as the script wrote it
//   ROOT/scripts/copy-000007/manifest.pb   written last and removed first
//
// One writer at a time for each root. It may be killed at any moment.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "checkpoint/fs/file_system.h"
#include "proto/scripts/copy.pb.h"

namespace relight {

// A file, or a directory taken as a whole.
struct ScriptCheckpoint {
  std::string path;         // Relative if the glob is.
  int64_t modified_ns = 0;  // Since 1970; for a directory, that of its newest file.
  uint64_t bytes = 0;
  uint32_t mode = 0;  // Only of a checkpoint's single files.
  // With its device, behind any link. Zero if unknown.
  std::pair<uint64_t, uint64_t> inode = {0, 0};

  // Whether both hold one state: under the same name, or through a link such as last.pt.
  bool IsSameFile(const ScriptCheckpoint& other) const {
    return modified_ns == other.modified_ns && bytes == other.bytes &&
           (path == other.path || (inode.second != 0 && inode == other.inode));
  }

  friend bool operator==(const ScriptCheckpoint& a, const ScriptCheckpoint& b) {
    return a.path == b.path && a.modified_ns == b.modified_ns && a.bytes == b.bytes;
  }
};

struct ScriptCopy {
  std::string dir;
  pb::ScriptCopy manifest;
  bool whole = true;  // Each file is there with its size. Only reading them can tell more.

  std::string stored() const;  // The file or folder itself.
  ScriptCheckpoint original() const {
    return {manifest.path(), manifest.modified_unix_ns(), manifest.size()};
  }
};

struct ScriptCopies {
  std::string root;
  std::vector<ScriptCopy> finished;     // The last made comes first.
  std::vector<std::string> unfinished;  // Folders without a sound manifest.
  int64_t last_number = 0;

  // Null if there is none.
  const ScriptCopy* LastOf(const std::string& path) const;
};

absl::StatusOr<ScriptCopies> ListScriptCopies(FileSystem& fs, const std::string& root);

// Gives the files of the checkpoint at a path, as they are now.
using ListScriptFiles = absl::FunctionRef<std::vector<ScriptCheckpoint>(const std::string&)>;

// Makes the next copy, which becomes the first of `copies.finished`. Its root must exist. Aborted
// if `checkpoint` has changed, or does meanwhile. On error nothing of the copy stays.
absl::Status AddScriptCopy(FileSystem& fs, const ScriptCheckpoint& checkpoint,
                           ListScriptFiles list_files, bool read_back, ScriptCopies& copies);

// Writes the copy's file or folder to `to`, whose parent must exist. DataLoss if it is damaged.
absl::Status FetchScriptCopy(FileSystem& fs, const ScriptCopy& copy, const std::string& to);

// By time and size, or else by its bytes.
absl::StatusOr<bool> HoldsTheSame(FileSystem& fs, const ScriptCopy& copy,
                                  const ScriptCheckpoint& local);

// Removes the unfinished copies, and those that `stays` refuses. It is asked in their order.
absl::Status PruneScriptCopies(FileSystem& fs, const ScriptCopies& copies,
                               absl::FunctionRef<bool(const ScriptCopy&)> stays);

// The user may have a folder of that name too.
absl::StatusOr<bool> HasScriptCopies(FileSystem& fs, const std::string& root);

// Moves all copies, if there are any, into ROOT/set-aside/scripts-N.
absl::Status SetScriptCopiesAside(FileSystem& fs, const std::string& root);

}  // namespace relight
