// Whether the mirror is really there. The run directory remembers what it was mounted on, and a
// marker file in the mirror tells it from an empty mount point.
#pragma once

#include <string>

#include "checkpoint/fs/file_system.h"

namespace relight {

// Unavailable, with the remedy, if `mirror` looks unmounted: CheckMounted fails, it was set up and
// has vanished, or it is new and its parent is missing from a local disk. Writes nothing.
// With `starting`, for the start of a command, a mirror that was deleted from a file system that is
// still mounted counts as new.
absl::Status CheckMirror(FileSystem& fs, const std::string& dir, const std::string& mirror,
                         bool starting = false);

// CheckMirror, then creates the mirror if it is new. Call it before each round of writes, and
// create nothing in the mirror with EnsureDirs.
absl::Status PrepareMirror(FileSystem& fs, const std::string& dir, const std::string& mirror,
                           bool starting = false);

// The mirror that `dir` last had, or "".
std::string RecordedMirror(FileSystem& fs, const std::string& dir);

// Whether that mirror is on a mount that may not have uploaded what it was given, or on one that
// this machine does not have now. Does not touch the mirror.
bool MirrorMayUploadLate(FileSystem& fs, const std::string& dir);

// The error, with kind kEnvironment, for a run that has no checkpoint in `dir` and cannot tell
// whether the mirror has one.
absl::Status UnreachableMirrorError(const std::string& dir, const absl::Status& why);

}  // namespace relight
