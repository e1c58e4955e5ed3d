// Reads switches, numbers and times as people type them. An error says what the text must be.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace relight {

// "1", "off", "Yes"
absl::StatusOr<bool> ParseSwitch(std::string_view text);

// "0.5", "1e3", "10_000". Never NaN.
absl::StatusOr<double> ParseNumber(std::string_view text);

// "1000", "1e3", "1000.0", "1_000", "1k"
absl::StatusOr<int64_t> ParseWholeNumber(std::string_view text);

// "90", "10min", "1h 30m", "2 days"; Slurm's "4:00:00" and "1-12"; Python's "1 day, 4:00:00".
absl::StatusOr<double> ParseSeconds(std::string_view text);

}  // namespace relight
