// `relight run`: starts a command, restarts what a restart can fix, and explains the rest.
#pragma once

#include <string>

#include "proto/journal/journal.pb.h"
#include "recovery/launch/invocation.h"

namespace relight {

// The lines that a command ends with, from the journal in `dir`.
using SummaryFunction = std::string (*)(const std::string& dir, const std::string& shown_dir,
                                        const pb::Event::Ended& ended);

// Returns the exit code. Takes over this process's signals and children, and needs this executable
// to have the subcommands `helper` and `doctor`.
int RunSupervisor(const Invocation& invocation, SummaryFunction summarize);

}  // namespace relight
