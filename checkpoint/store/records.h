// The records that say whose a run directory or a mirror is: run.pb, and the files in lineage/.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/fs/file_system.h"
#include "proto/manifest/manifest.pb.h"
#include "proto/state.pb.h"

namespace relight {

// Each holds the whole history up to its lineage.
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

// Nothing if it is missing or damaged.
absl::StatusOr<std::optional<pb::RunRecord>> ReadRunRecord(FileSystem& fs, const std::string& root);

// Durably, unless it is there already. `root` must exist.
absl::Status WriteRunRecord(FileSystem& fs, const std::string& root, pb::RunRecord record);

}  // namespace relight
