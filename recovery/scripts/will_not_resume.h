// What shows that a script would start over, whatever it is told.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"

namespace relight {

// Says why words at the end of `command` would not get past a shell in it. Empty if they may.
std::string WhyArgumentsAreLost(const std::vector<std::string>& command);

// A file that looks like a checkpoint and was written after `since`, below the working directory or
// the folder of `glob`. Empty if a short search finds none.
std::string FindUnmatchedCheckpoint(std::string_view glob, absl::Time since);

}  // namespace relight
