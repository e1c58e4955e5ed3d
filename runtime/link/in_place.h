// When a program that asks for a supervisor goes on without one.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"

namespace relight {

// True if RELIGHT_SUPERVISE is 0, or if a debugger or a profiler watches this process and would be
// left with the supervisor. Tells the user. `known_tool` is one that the caller has found, or
// empty.
absl::StatusOr<bool> ChooseInPlace(std::string_view known_tool);

// Whether ChooseInPlace has given true.
bool RunsInPlace();

}  // namespace relight
