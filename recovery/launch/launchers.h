// What the launchers around a supervisor, or inside its command, say of the job.
#pragma once

#include <string>
#include <vector>

namespace relight {

// How many supervisors the launchers around this one, or in `command`, may have started.
int MostMachines(const std::vector<std::string>& command);

// Whether torchrun, mpirun or mpiexec started this supervisor. None lets a rank join its job again.
// If `command` is a launcher itself, MPI has only started one on each machine, as srun does.
bool RunsInsideRank(const std::vector<std::string>& command);

// Names the `srun` that started this supervisor, the same on each machine. Empty if none did.
std::string SlurmStep();
// This supervisor's number within that step.
std::string SlurmTask();

// Whether this is a Kubernetes pod, where an out-of-memory kill ends every process.
bool RunsInPod();

}  // namespace relight
