// What the launchers around a supervisor, or inside its command, say of the job.
#pragma once

#include <string>
#include <vector>

namespace relight {

// How many supervisors the launchers around this one, or in `command`, may have started.
int MostMachines(const std::vector<std::string>& command);

// Whether torchrun, mpirun or mpiexec started this supervisor. None lets a rank join its job again.
bool RunsInsideRank();

// Names the `srun` that started this supervisor, the same on each machine. Empty if none did.
std::string SlurmStep();

// Whether this is a Kubernetes pod, where an out-of-memory kill ends every process.
bool RunsInPod();

}  // namespace relight
