// A script's checkpoints in the mirror:
//
//   MIRROR/scripts/copy-000007/files/NAME    the file or folder, as the script wrote it
//   MIRROR/scripts/copy-000007/manifest.pb   written last
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/scripts/copy.pb.h"
#include "recovery/scripts/find.h"

namespace relight::scripts {

struct Copy {
  std::string dir;
  pb::ScriptCopy manifest;

  ScriptCheckpoint original() const {
    return {manifest.path(), manifest.modified_unix_ns(), manifest.size()};
  }
};

struct Copies {
  std::vector<Copy> finished;           // Newest original first.
  std::vector<std::string> unfinished;  // Folders without a sound manifest.
  int64_t last_number = 0;
};

absl::StatusOr<Copies> ListCopies(const std::string& mirror_dir);

// Whether each file is there with its size. Reads none.
bool LooksWhole(const Copy& copy);

// Aborted if `checkpoint` changed meanwhile. On error nothing of the copy stays.
absl::StatusOr<Copy> WriteCopy(const ScriptCheckpoint& checkpoint, const std::string& mirror_dir,
                               int64_t number);

// Puts the original back in one step. What was in its place becomes `.NAME.replaced`. DataLoss if
// the copy is not whole.
absl::Status RestoreCopy(const Copy& copy);

// Gives `.NAME.replaced` its name back.
absl::Status UndoRestore(const std::string& path);

// For --fresh: moves all copies into MIRROR/set-aside/.
absl::Status SetCopiesAside(const std::string& mirror_dir);

absl::Status RemoveCopy(const std::string& dir);

}  // namespace relight::scripts
