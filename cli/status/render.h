// A RunStatus for people and for scripts.
#pragma once

#include <string>

#include "absl/time/time.h"
#include "cli/status/run_status.h"

namespace relight {

// A few lines. Warnings are left to the caller.
std::string StatusText(const RunStatus& status, absl::Time now);

// One object. Every field is always there, and null where it is unknown.
std::string StatusJson(const RunStatus& status, bool one_line = false);

}  // namespace relight
