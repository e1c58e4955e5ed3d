// Which processes of a command must get a signal for it to reach the program once.
#pragma once

#include <vector>

#include "recovery/process/proc.h"

namespace relight {

// `roots`, then what the shells among them run, since a shell passes no signal on. Any other
// program answers for its own children, such as loader workers. `tree` holds all live processes.
std::vector<Descendant> WithProgramsBehindShells(std::vector<Descendant> roots,
                                                 const std::vector<Descendant>& tree, int signal);

// Whether it is the likes of `tee`, which the program needs while it saves, and which ends with it.
bool IsOutputFilter(const Descendant& process);

}  // namespace relight
