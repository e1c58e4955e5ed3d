// One attempt, from the start of its worker to its outcome.
#pragma once

#include <optional>

#include "recovery/storage/other_machines.h"
#include "recovery/storage/restart_barrier.h"
#include "recovery/supervisor/diagnostics.h"
#include "recovery/supervisor/request_handler.h"
#include "recovery/supervisor/supervised_script.h"
#include "recovery/workers/hang_watch.h"
#include "recovery/workers/worker_set.h"

namespace relight {

struct AttemptPlan {
  int number = 1;
  bool may_fork = false;
  bool from_older = false;  // For a script. The library's is in `terms`.
  // For a diagnostic rerun: the kind of fault that it is to find, and its time.
  std::optional<pb::FailureKind> looks_for;
  absl::Duration time_limit = absl::InfiniteDuration();
  LibraryRun::Terms terms;
};

// No request is left unanswered when an attempt ends. For the loop's thread.
class AttemptRunner {
 public:
  AttemptRunner(EventLoop& loop, Console& console, FileThread& files, StopRequest& stop,
                ProgramRuns& runs, WorkerSet& workers, SupervisedScript& script,
                RequestHandler& requests, OtherMachines& machines, Diagnostics& diagnostics)
      : loop_(loop),
        console_(console),
        stop_(stop),
        runs_(runs),
        workers_(workers),
        script_(script),
        requests_(requests),
        machines_(machines),
        diagnostics_(diagnostics),
        hang_watch_(loop, console),
        barrier_(files, stop) {}

  // Runs the loop until the worker is gone; or until it reports a dead context, if a standby is
  // there to take over.
  absl::StatusOr<AttemptOutcome> Run(const AttemptPlan& plan);

  // A command that starts over could overwrite its own good checkpoint.
  bool MayRestart() const;
  HangWatch& hang_watch() { return hang_watch_; }

 private:
  // What is known of the attempt under way, beside what its worker knows.
  struct Watched {
    const AttemptPlan& plan;
    Worker& worker;
    int64_t started_ns;
    std::optional<std::string> hang = std::nullopt;
    bool timed_out = false;
    bool spans_machines = false;  // It has had such a job under way.
    bool stop_passed_on = false;
    bool worker_has_stopped = false;
  };

  RunContext& run() const { return runs_.current().context; }
  LibraryRun& library() const { return runs_.current().library; }
  EventSink& events() const { return runs_.current().events; }
  absl::Status Start(const AttemptPlan& plan, bool from_standby);
  void Watch(Watched& attempt);
  bool busy() const { return requests_.busy() || script_.busy(); }
  void ServeWorkers(const Watched& attempt);
  void TendPreloader(const Watched& attempt);
  void LookForHang(Watched& attempt);
  void PassStopOn(Watched& attempt);
  void BoundWhatIsLeft(const Watched& attempt);
  void FollowOtherMachines(Watched& attempt);
  void EndRanksTogether(const Watched& attempt);
  bool StandbyCanTakeOverNow(const Worker& worker) const;

  EventLoop& loop_;
  Console& console_;
  StopRequest& stop_;
  ProgramRuns& runs_;
  WorkerSet& workers_;
  SupervisedScript& script_;
  RequestHandler& requests_;
  OtherMachines& machines_;
  Diagnostics& diagnostics_;
  HangWatch hang_watch_;
  RestartBarrier barrier_;
};

}  // namespace relight
