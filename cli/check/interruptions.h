// What happens to the disturbed run, and the proof that it did. No I/O.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/status/run_status.h"

namespace relight {

// A fault, a stop, and a kill: so state comes back from memory and from disk.
struct Interruptions {
  static constexpr int64_t kFewestSteps = 2;

  struct Fault {
    std::string kind;
    int64_t step;
  };

  // For a run of at least kFewestSteps.
  explicit Interruptions(int64_t steps);

  // The value of --inject.
  std::string Injections() const;

  // A line for each interruption, from the status after the last command. An error if a fault did
  // not fire or the run did not resume where it had stopped.
  absl::StatusOr<std::vector<std::string>> Prove(const RunStatus& status) const;

  int64_t stop_step;
  std::vector<Fault> faults;
};

}  // namespace relight
