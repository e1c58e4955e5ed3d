// Which files can be tracked logs.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace relight {

inline constexpr char kNullDevice[] = "/dev/null";

// Absolute, with its links resolved. The file and its folders need not exist. Creates nothing.
absl::StatusOr<std::string> ResolveLogPath(const std::string& path);

}  // namespace relight
