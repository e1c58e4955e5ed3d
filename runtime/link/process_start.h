// How this process was started, which its own code may have changed by the time it calls Supervise.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace relight {

// Whether `argv` is main's array, or what a flag parser has left of it.
bool IsMains(char* const* argv);
const std::vector<std::string>& OriginalArguments();

// Gives back the processors that OpenMP has taken from the main thread, and what was read from
// stdin. Fails if that was a pipe or a terminal.
absl::Status ReturnToStart();

}  // namespace relight
