// The one line that says where a worker hung or crashed. Pure.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "recovery/stacks/stacks.h"

namespace relight {

struct Place {
  std::string text;  // Empty if no stack tells.
  // Of the processes, the rank that is elsewhere than the others, if it is one alone.
  const ProcessStacks* rank_apart = nullptr;
};

// Names the innermost line of the user's own code, and what that had called. Parents come before
// their children in `processes`. Paths are given from `folder` on.
Place PlaceOf(const std::vector<ProcessStacks>& processes, std::string_view folder);

// Whether native code is the user's, rather than the system's, an installed package's or Relight's.
bool IsUsersModule(std::string_view path);

}  // namespace relight
