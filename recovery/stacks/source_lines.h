// Files and lines for native frames.
#pragma once

#include <vector>

#include "recovery/loop/event_loop.h"
#include "recovery/stacks/stacks.h"

namespace relight {

// Fills in those of the user's own code, where that has debug information and addr2line is
// installed. Runs the loop for a few seconds at most. Not for a callback.
void AddSourceLines(EventLoop& loop, std::vector<ProcessStacks>& processes);

}  // namespace relight
