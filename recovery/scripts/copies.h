// Copies of a script's checkpoints, with their modes, in the mirror or a folder like it:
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

  std::string stored() const;  // The file or folder itself.
  ScriptCheckpoint original() const {
    return {manifest.path(), manifest.modified_unix_ns(), manifest.size()};
  }
};

struct Copies {
  std::vector<Copy> finished;           // The last made comes first.
  std::vector<std::string> unfinished;  // Folders without a sound manifest.
  int64_t last_number = 0;
};

absl::StatusOr<Copies> ListCopies(const std::string& mirror_dir);

// Whether each file is there with its size. Reads none.
bool LooksWhole(const Copy& copy);

// By time and size, or else by its bytes.
absl::StatusOr<bool> HoldsTheSame(const Copy& copy, const ScriptCheckpoint& checkpoint);

// Aborted if `checkpoint` changed meanwhile. On error nothing of the copy stays.
absl::StatusOr<Copy> WriteCopy(const ScriptCheckpoint& checkpoint, const std::string& mirror_dir,
                               int64_t number);

// Puts the original at `path`, in the place of whatever is there. DataLoss, with nothing changed,
// if the copy is not whole.
absl::Status RestoreCopy(const Copy& copy, const std::string& path);

// Moves all copies into MIRROR/set-aside/.
absl::Status SetCopiesAside(const std::string& mirror_dir);

absl::Status RemoveCopy(const std::string& dir);

}  // namespace relight::scripts
