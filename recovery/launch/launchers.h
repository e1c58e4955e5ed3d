// What the launchers around a supervisor, or inside its command, say of the job.
#pragma once

#include <string>
#include <vector>

namespace relight {

// How many supervisors the launchers around this one, or in `command`, may have started.
int MostMachines(const std::vector<std::string>& command);

// Whether torchrun or mpirun started this supervisor. Neither lets a rank join its job again.
bool RunsInsideRank();

}  // namespace relight
