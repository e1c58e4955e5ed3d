// The parts of a supervisor, wired together. Each may use those above it.
#pragma once

#include "recovery/supervisor/conversation.h"
#include "recovery/supervisor/crew.h"
#include "recovery/supervisor/examiner.h"
#include "recovery/supervisor/hang_watch.h"
#include "recovery/supervisor/machines.h"
#include "recovery/supervisor/supervisor.h"

namespace relight {

struct Parts {
  Parts(const Invocation& asked, SummaryFunction summary)
      : invocation(asked), summarize(summary), uses_library(asked.uses_library) {}

  // A command that starts over could overwrite its own good checkpoint.
  bool MayRestart() const {
    const pb::Options& options = run.options();
    return uses_library || !options.checkpoints().empty() || !options.resume_args().empty() ||
           options.has_max_restarts();
  }

  const Invocation& invocation;
  const SummaryFunction summarize;
  bool uses_library;  // Once any worker has said Hello.

  Surroundings around;
  Recorder recorder{around};
  RunDirectory run{around, invocation, recorder};
  Mirrorer mirrorer{around, run, recorder};
  AsStarted as_started{around, invocation};
  Crew crew{around, invocation, run, as_started};
  LibraryRun library{around, run, recorder, mirrorer};
  Conversation conversation{around, run, recorder, library, as_started};
  Examiner examiner{around, invocation, run};
  HangWatch hang_watch{around.loop};
  Machines machines{around};
};

}  // namespace relight
