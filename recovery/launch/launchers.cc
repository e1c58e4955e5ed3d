#include "recovery/launch/launchers.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace relight {
namespace {

// "4", or torchrun's "2:4".
int Most(std::string_view range) {
  int most = 0;
  return absl::SimpleAtoi(range.substr(range.rfind(':') + 1), &most) ? most : 1;
}

bool IsSet(const char* variable) { return std::getenv(variable) != nullptr; }

}  // namespace

int MostMachines(const std::vector<std::string>& command) {
  int most = 1;
  for (const char* name :
       {"SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "WORLD_SIZE", "PET_NNODES"}) {
    if (const char* value = std::getenv(name)) most = std::max(most, Most(value));
  }
  for (size_t i = 0; i < command.size(); ++i) {
    std::string_view word = command[i];
    if (word == "--nnodes" && i + 1 < command.size()) most = std::max(most, Most(command[i + 1]));
    if (absl::ConsumePrefix(&word, "--nnodes=")) most = std::max(most, Most(word));
  }
  return most;
}

bool RunsInsideRank() {
  // MPICH goes by MPI_LOCALRANKID, since srun may set PMI_RANK for a task that is no rank.
  return IsSet("TORCHELASTIC_RUN_ID") || IsSet("OMPI_COMM_WORLD_RANK") || IsSet("MPI_LOCALRANKID");
}

std::string SlurmStep() {
  if (!IsSet("SLURM_STEP_ID")) return "";
  std::string step;
  for (const char* name : {"SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID"})
    absl::StrAppend(&step, absl::NullSafeStringView(std::getenv(name)), ".");
  return step;
}

bool RunsInPod() { return IsSet("KUBERNETES_SERVICE_HOST"); }

}  // namespace relight
