#include "recovery/launch/launchers.h"

#include <algorithm>
#include <cstdlib>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "re2/re2.h"

namespace relight {
namespace {

// "4", or torchrun's "2:4".
int Most(std::string_view range) {
  int most = 0;
  return absl::SimpleAtoi(range.substr(range.rfind(':') + 1), &most) ? most : 1;
}

bool IsSet(const char* variable) { return std::getenv(variable) != nullptr; }

// The word may be a whole line for a shell.
bool NamesLauncher(const std::string& word) {
  static constexpr LazyRE2 kLauncher = {
      R"((?:^|[\s/])(?:torchrun|torch\.distributed\.(?:run|launch)|accelerate)(?:\s|$))"};
  return RE2::PartialMatch(word, *kLauncher);
}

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

bool RunsInsideRank(const std::vector<std::string>& command) {
  // MPICH goes by MPI_LOCALRANKID, since srun may set PMI_RANK for a task that is no rank.
  const bool is_under_mpi = IsSet("OMPI_COMM_WORLD_RANK") || IsSet("MPI_LOCALRANKID");
  return IsSet("TORCHELASTIC_RUN_ID") || (is_under_mpi && absl::c_none_of(command, NamesLauncher));
}

std::string SlurmStep() {
  if (!IsSet("SLURM_STEP_ID")) return "";
  std::string step;
  for (const char* name : {"SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID"})
    absl::StrAppend(&step, absl::NullSafeStringView(std::getenv(name)), ".");
  return step;
}

std::string SlurmTask() {
  return std::string(absl::NullSafeStringView(std::getenv("SLURM_PROCID")));
}

bool RunsInPod() { return IsSet("KUBERNETES_SERVICE_HOST"); }

}  // namespace relight
