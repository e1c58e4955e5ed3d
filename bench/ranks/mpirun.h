// How the benchmark and the tests start Open MPI: on this machine alone, whatever its cores.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

#include "mpirun_path.h"

namespace relight {

// The one that the build used or, on another machine, its own. Empty if there is none.
inline std::string FindMpirun() {
  if (std::string(RELIGHT_MPIRUN_PATH).empty()) return "";
  if (access(RELIGHT_MPIRUN_PATH, X_OK) == 0) return RELIGHT_MPIRUN_PATH;
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (access(folder.append("/mpirun").c_str(), X_OK) == 0) return folder;
  }
  return "";
}

// The words before the program's. A killed job leaves its files in `scratch`, not in /dev/shm.
inline std::vector<std::string> Mpirun(int ranks, const std::string& scratch) {
  std::vector<std::string> words = {
      FindMpirun(), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
      "-n",         std::to_string(ranks)};
  const std::string settings[][2] = {
      {"pml", "ob1"},
      {"btl", "self,vader"},
      {"btl_vader_single_copy_mechanism", "none"},
      {"btl_vader_backing_directory", scratch},
      {"orte_tmpdir_base", scratch},
      {"oob_tcp_if_include", "lo"},
      {"plm_rsh_agent", "false"},  // Or it insists on finding ssh.
      {"mpi_yield_when_idle", "1"},
  };
  for (const auto& [name, value] : settings) words.insert(words.end(), {"--mca", name, value});
  return words;
}

}  // namespace relight
