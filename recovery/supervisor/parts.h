// The parts of a supervisor, wired together. Each may use those above it.
#pragma once

#include "recovery/supervisor/diagnostics.h"
#include "recovery/supervisor/hang_watch.h"
#include "recovery/supervisor/other_machines.h"
#include "recovery/supervisor/request_handler.h"
#include "recovery/supervisor/supervisor.h"
#include "recovery/supervisor/worker_set.h"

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
  EventSink events{around};
  RunContext run{around, invocation, events};
  MirrorScheduler mirror{around, run, events};
  FirstLaunch first_launch{around, invocation};
  WorkerSet workers{around, invocation, run, first_launch};
  LibraryRun library{around, run, events, mirror};
  RequestHandler requests{around, run, events, library, first_launch};
  Diagnostics diagnostics{around, invocation, run};
  HangWatch hang_watch{around.loop};
  OtherMachines machines{around};
};

}  // namespace relight
