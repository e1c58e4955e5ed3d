// A run as one HTML page, which loads nothing and runs no script.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "checkpoint/fs/file_system.h"

namespace relight {

// Fails only as ReadRunStatus does.
absl::StatusOr<std::string> ReportPage(FileSystem& fs, const std::string& run_dir);

}  // namespace relight
