// How a command ends. Here, and nowhere before, the supervisor chooses an exit code. Pure.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "base/exit_code.h"
#include "proto/journal/journal.pb.h"
#include "recovery/policy/outcome.h"
#include "recovery/policy/policy.h"

namespace relight {

struct RunResult {
  static RunResult Finished() { return {pb::Event::Ended::FINISHED, 0}; }
  static RunResult Stopped(std::string_view cause, bool interrupted);
  // `otherwise` is as in ExitCodeFor.
  static RunResult Failed(const absl::Status& error, int otherwise = kExitCouldNotSave);
  // For a decision that ends the run. `obstacle` is why no restart would work, if that is known.
  static RunResult AfterFault(const Decision& decision, const AttemptOutcome& outcome,
                              const pb::Fault& fault, int attempts_without_progress,
                              const std::string& obstacle);

  pb::Event::Ended::State state;
  int exit_code;
  std::string message = "";
  bool call_doctor = false;
};

}  // namespace relight
