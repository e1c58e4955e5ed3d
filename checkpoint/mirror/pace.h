// Keeps uploads within Google Drive's daily limit.
#pragma once

#include <cstdint>
#include <string>

#include "absl/time/time.h"
#include "checkpoint/fs/file_system.h"
#include "checkpoint/fs/traits.h"

namespace relight {

// How long after the start of a pass that sent `bytes` the next may start. A run's last pass does
// not wait.
inline absl::Duration TimeToNextPass(FileSystem& fs, const std::string& mirror, uint64_t bytes) {
  // Drive stops for a day after 750 GB. The rest is left for last passes and the user's own files.
  constexpr double kBytesInADay = 600e9;
  if (bytes == 0 || !HasDailyLimit(fs, mirror)) return absl::ZeroDuration();
  return absl::Hours(24) * (static_cast<double>(bytes) / kBytesInADay);
}

}  // namespace relight
