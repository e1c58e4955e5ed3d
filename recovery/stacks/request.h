// Gets the stacks of a hung worker's processes.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "recovery/loop/event_loop.h"
#include "recovery/process/proc.h"
#include "recovery/stacks/stack_file.h"

namespace relight {

// Leaves the processes stopped or dead, so the caller must kill them. Those in `with_library` give
// native stacks too. Runs the loop for a few seconds at most, or until `cut_short` holds. Not for a
// callback.
std::vector<ProcessStacks> RequestStacks(EventLoop& loop, const StackFile& file,
                                         const std::vector<Descendant>& processes,
                                         const std::set<pid_t>& with_library,
                                         const std::function<bool()>& cut_short);

}  // namespace relight
