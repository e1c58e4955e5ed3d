// The exit codes that scripts rely on, and how a Status carries one.
#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace relight {

inline constexpr int kExitUsage = 64;
inline constexpr int kExitBadCheckpoint = 65;
inline constexpr int kExitGpuUnhealthy = 69;
inline constexpr int kExitGaveUp = 70;
inline constexpr int kExitCouldNotSave = 74;
inline constexpr int kExitStopped = 75;
inline constexpr int kExitEnvironment = 78;
inline constexpr int kExitInterrupted = 130;

// An error that ends the command with `exit_code`.
absl::Status ExitError(int exit_code, std::string_view message);

// The code that ExitError gave `status`, or `otherwise`.
int ExitCodeOf(const absl::Status& status, int otherwise);

}  // namespace relight
