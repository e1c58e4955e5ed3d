// Says what kind of failure ended an attempt.
#pragma once

#include <optional>
#include <string>

#include "proto/fault.pb.h"
#include "recovery/supervisor/worker.h"

namespace relight {

// For a worker that has reported a fault or has ended. `hang` is why the supervisor ended it, if
// it did. Every field of the result is in range, whatever the worker sent.
pb::Fault Judge(const Worker& worker, const std::optional<std::string>& hang);

// The signal that ended a command, also if a shell passed it on as 128 plus its number; or 0.
int FatalSignal(const Exit& exit);

}  // namespace relight
