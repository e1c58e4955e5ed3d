// Takes the copies of a run's tracked logs to its mirror.
#pragma once

#include <string>

#include "checkpoint/fs/file_system.h"
#include "proto/options.pb.h"

namespace relight {

// A log may have been rewritten since the mirror got it, so each is sent whole. With `only_longer`,
// those are left out that the mirror has as much of. A run with no logs asks the mirror nothing.
absl::Status SendLogCopies(FileSystem& fs, const pb::Options& options, const std::string& run_id,
                           bool only_longer);

}  // namespace relight
