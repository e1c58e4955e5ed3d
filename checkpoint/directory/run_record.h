// Whose a run directory and its mirror are. Whoever holds the run directory's lock may write.
#pragma once

#include <optional>
#include <string>

#include "checkpoint/fs/file_system.h"
#include "checkpoint/store/records.h"
#include "proto/manifest/manifest.pb.h"
#include "proto/options.pb.h"

namespace relight {

// This command's record, but for its run's name and its end.
pb::RunRecord DescribeCommand(const pb::Options& options, const std::string& working_dir,
                              const pb::Origin& origin);

struct Admitted {
  pb::History history;
  pb::RunRecord earlier;  // Empty if no command has left one.
};

// For a command that is about to train. kMismatched if the mirror is another experiment's, and
// then nothing is written. Otherwise as LoadHistory; with `options.fresh` it only checks.
absl::StatusOr<Admitted> Admit(FileSystem& fs, const pb::Options& options,
                               const pb::RunRecord& command);

}  // namespace relight
