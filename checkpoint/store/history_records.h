// The files of the lineage subdirectory. Each holds the whole history up to its lineage.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "checkpoint/fs/file_system.h"
#include "proto/state.pb.h"

namespace relight {

struct HistoryFile {
  std::string path;
  uint32_t lineage = 0;  // As its name says.
  // Or why it is damaged. A file whose writing was interrupted is not listed.
  absl::StatusOr<pb::History> history;
};

absl::StatusOr<std::vector<HistoryFile>> ReadHistoryFiles(FileSystem& fs, const std::string& root);

// Durably, unless it is there already. `root` must exist. Gives the file's path.
absl::StatusOr<std::string> WriteHistoryFile(FileSystem& fs, const std::string& root,
                                             const pb::History& history);

}  // namespace relight
