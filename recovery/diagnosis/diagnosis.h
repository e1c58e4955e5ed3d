// Names the kernel behind a fault that comes back, in any program, by running it once more under
// watch. Links no CUDA.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace relight {

struct DiagnosticRerun {
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;  // Set these on top of an attempt's usual ones.
  std::string means;                               // Completes "Running it once more ...".
};

// How to rerun `command` so that its first GPU fault is recorded in `directory`, which is created
// and cleared of earlier records. Pass `device_assert` if that is the fault being looked for.
//
// Never fails: with no GPU, the command comes back as it is and ReadDiagnosis says why.
// The rerun still fails at the fault, but perhaps with another CUDA error and exit code, and the
// program may be a child of the process started. Trying a means out can block for 15 s at most.
DiagnosticRerun PlanDiagnosticRerun(const std::vector<std::string>& command,
                                    const std::string& directory, bool device_assert = false);

// Each field is one line of printable, valid UTF-8.
struct Diagnosis {
  std::string kernel;           // Demangled.
  std::string source_location;  // FILE:LINE; empty where the build has no line information.
  std::string detail;           // Such as the access and its address.
};

// What the rerun recorded in `directory`, or an error whose message tells the user why no kernel
// was named and what to install. `output_files` hold what the rerun printed, where a failed device
// assert gives its own line. Memory is bounded whatever the files hold.
absl::StatusOr<Diagnosis> ReadDiagnosis(const std::string& directory,
                                        const std::vector<std::string>& output_files = {});

}  // namespace relight
