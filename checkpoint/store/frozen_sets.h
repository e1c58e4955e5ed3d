// When a frozen set is deleted.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/store/survey.h"

namespace relight {

// For after a save. `copies` are the checkpoints of `root` that retention has just judged, and
// `stays` tells which are still there. Deletes the sets that no checkpoint uses: those of the ones
// that went, and those, finished or not, that were written long before the state `saved` was taken.
// A later one may belong to a state that is still in memory.
absl::Status RemoveUnusedFrozenSets(FileSystem& fs, const std::string& root,
                                    const std::vector<Copy>& copies, const std::vector<bool>& stays,
                                    const pb::StateId& saved);

// The folders in `root`'s checkpoints/ that have a name of ours or a manifest. So it has those that
// were kept by hand under another name.
absl::StatusOr<std::vector<Folder>> ReadAllCheckpointFolders(FileSystem& fs,
                                                             const std::string& root);

}  // namespace relight
