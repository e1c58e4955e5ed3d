// How a run ends: with its state on disk, its mirror up to date and its last words said.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "proto/journal/journal.pb.h"
#include "recovery/supervisor/parts.h"

namespace relight {

// The cause of a stop at the step that the user chose.
std::string StopAtStepCause(const pb::Options& options);

struct RunResult {
  static RunResult Finished() { return {pb::Event::Ended::FINISHED, 0}; }
  static RunResult Stopped(const StopRequest& stop);
  static RunResult Failed(const absl::Status& status);

  pb::Event::Ended::State state;
  int exit_code;
  std::string message = "";
  bool call_doctor = false;
  std::string last_words = "";  // Said after everything else.
};

// Returns the command's exit code.
int Conclude(Parts& parts, RunResult result);

}  // namespace relight
