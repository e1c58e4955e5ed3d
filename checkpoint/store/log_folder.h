// Where a run directory or a mirror keeps its copies of tracked logs.
#pragma once

#include <string>
#include <string_view>

#include "checkpoint/fs/files.h"
#include "checkpoint/store/layout.h"

namespace relight {

inline constexpr char kTrackedLogsSubdir[] = "tracked-logs";

inline std::string LogFolder(std::string_view root, std::string_view run_id) {
  return JoinPath(JoinPath(root, kTrackedLogsSubdir), RunTag(run_id));
}

}  // namespace relight
