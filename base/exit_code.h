// The exit codes that scripts rely on. They are chosen only at the C ABI and at a command's end.
#pragma once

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

// The code for the kind of `error`. `otherwise` is for one that is damaged or unavailable.
int ExitCodeFor(const absl::Status& error, int otherwise);

}  // namespace relight
