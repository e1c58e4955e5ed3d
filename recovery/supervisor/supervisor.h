// `relight run`: starts a command, restarts what a restart can fix, and explains the rest.
#pragma once

#include "recovery/supervisor/invocation.h"

namespace relight {

// Returns the exit code. Takes over this process's signals and children, and needs this executable
// to have the subcommands `errand` and `doctor`.
int RunSupervisor(const Invocation& invocation);

}  // namespace relight
