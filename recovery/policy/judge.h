// What an attempt's outcome means. Pure: it reads no clock and touches nothing.
#pragma once

#include <cstdint>
#include <string_view>

#include "recovery/policy/outcome.h"
#include "recovery/policy/run_result.h"

namespace relight {

// The restarts that the last attempts were given without a fault. Start with a default one.
struct FreeRestarts {
  bool for_seed = false;
  bool for_cold_start = false;
  bool for_damage = false;
};

struct Judgment {
  enum Kind {
    kStopped,        // As was asked.
    kEnded,          // The command ends with `result`.
    kScriptEnded,    // It exited 0. Its checkpoints tell the rest.
    kStartAgain,     // Nothing failed, and the policy has no say.
    kNotReproduced,  // A diagnostic rerun met no fault.
    kFailed,         // FaultOf says how, and the policy decides.
  };

  Kind kind = kFailed;
  RunResult result = RunResult::Finished();
  int stop_signal = 0;    // One that reached only the worker.
  std::string_view note;  // For the user.
  FreeRestarts free_restarts;
};

// `only_diagnoses` is --diagnose.
Judgment Judge(const AttemptOutcome& outcome, bool stop_requested, bool only_diagnoses,
               FreeRestarts free_restarts);

// Whether a forked worker has ended in a way that would end the run, and that a new process might
// not. The next launch must then be a plain one.
bool MayComeFromFork(const AttemptOutcome& outcome);

// A worker's words, fit for the console and the journal.
std::string OneLine(std::string_view text);

// Whether the attempt failed over a network's error or a busy GPU.
bool MayPass(const AttemptOutcome& outcome);

// Every field of the result is in range, whatever the worker sent.
pb::Fault FaultOf(const AttemptOutcome& outcome, int64_t now_ns);

}  // namespace relight
