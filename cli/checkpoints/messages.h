// What the commands that read checkpoints say alike.
#pragma once

#include "absl/status/status.h"
#include "proto/state.pb.h"

namespace relight {

inline constexpr char kPathHelp[] = "A run directory, a mirror, a checkpoint or one of its files";

// Says what is wrong, and gives the exit code: 65 unless the error has one.
int Complain(const absl::Status& status);

void WarnIfLeftEarly(const pb::State& state);

// `exit_code`, or 74 if that is 0 and standard output could not be written.
int Flushed(int exit_code);

}  // namespace relight
