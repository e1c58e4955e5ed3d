// Where a run directory or a mirror keeps its copies of tracked logs.
#pragma once

#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "checkpoint/fs/crc32c.h"
#include "checkpoint/fs/files.h"

namespace relight {

inline constexpr char kTrackedLogsSubdir[] = "tracked-logs";

// The run's name comes from a file, so it must not steer the path.
inline std::string LogFolder(std::string_view root, std::string_view run_id) {
  return JoinPath(JoinPath(root, kTrackedLogsSubdir), absl::StrFormat("%08x", Crc32c(run_id)));
}

}  // namespace relight
