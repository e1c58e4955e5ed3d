// All that the supervisor keeps for one of a command's runs.
#pragma once

#include "recovery/policy/run_result.h"
#include "recovery/supervisor/library_run.h"

namespace relight {

// Each part may use those above it. For the loop's thread.
class SupervisedRun {
 public:
  SupervisedRun(EventLoop& loop, Console& console, FileThread& files, StopRequest& stop,
                const Invocation& invocation, EventHook& hook)
      : events(console, files, hook),
        context(loop, console, files, stop, invocation, events),
        mirror(loop, console, stop, context, events),
        library(loop, console, stop, context, events, mirror),
        console_(console),
        stop_(stop) {}

  // The program has left it. Once it is on disk and mirrored, lets go of its slots and its lock.
  // The first keeps that, so that a second command is refused before it has changed anything.
  void PutAway(bool is_first, const Done& done);
  // Locks it again, if it has been put away.
  void TakeOut(const Done& done);

  // The rest are for the command's end. They run the loop, and put a failure into `result`.
  void FinishMirror(bool uses_library, bool record_is_new, RunResult& result);
  // These two are for a run that is not the current one. `program` is how that ended.
  void FlushAtEnd(RunResult& result);
  void End(const RunResult& program, RunResult& result);

  EventSink events;
  RunContext context;
  MirrorScheduler mirror;
  LibraryRun library;

 private:
  // In the journal alone. A loop that is over overrules the state in `ended`.
  void RecordEnd(pb::Event::Ended ended);

  Console& console_;
  const StopRequest& stop_;
};

}  // namespace relight
