#include "recovery/supervisor/supervisor.h"

#include <unistd.h>

#include <csignal>
#include <utility>
#include <vector>

#include "absl/strings/strip.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "base/version.h"
#include "proto/json.h"
#include "recovery/launch/launchers.h"
#include "recovery/policy/messages.h"
#include "recovery/supervisor/restart_loop.h"

namespace relight {
namespace {

using Ended = pb::Event::Ended;

constexpr absl::Duration kHookLimit = absl::Seconds(60);
// A run outlives a long outage of its file server, unless it is told to stop.
constexpr absl::Duration kStallLimit = absl::Hours(6);
constexpr absl::Duration kTimeToPrint = absl::Seconds(3);
constexpr absl::Duration kTimeToQuit = absl::Milliseconds(500);  // After a second Ctrl-C.

// One command, from its first event to its last words. Each member may use those above it.
class Supervisor {
 public:
  Supervisor(const Invocation& invocation, SummaryFunction summarize)
      : invocation_(invocation), summarize_(summarize) {}

  int Run() {
    auto signals = Signals::Create(loop_, [this](const Signal& signal) { OnSignal(signal); });
    if (!signals.ok()) {
      Say(signals.status().message());
      return kExitGaveUp;
    }
    // Signals stay blocked to the end, so that a late one cannot change the exit code.
    [[gnu::used]] static const Signals* const kept = signals->release();
    const EventLoop::Watch stopping = loop_.When(
        [this] { return stop_.requested(); },
        [this] { files_.set_stall_limit(std::min(stop_.time_for_last_work(), kStallLimit)); });
    const EventLoop::Watch quitting = loop_.When([this] { return stop_.at_once(); },
                                                 [this] { files_.set_stall_limit(kTimeToQuit); });

    const absl::Status started = Start();
    if (!started.ok()) {
      const RunResult result = stop_.requested() ? Stopped() : RunResult::Failed(started);
      machines_.AnnounceRefusal(started, result.exit_code);
      return End(result);
    }
    return End(RestartLoop(loop_, console_, stop_, invocation_, runs_, workers_, script_, machines_,
                           diagnostics_, attempts_)
                   .Run());
  }

 private:
  RunContext& run() { return runs_.current().context; }
  LibraryRun& library() { return runs_.current().library; }
  RunResult Stopped() const { return RunResult::Stopped(stop_.cause(), stop_.interrupted()); }

  void OnSignal(const Signal& signal) {
    if (IsStopSignal(signal.number)) return stop_.OnSignal(signal);
    if (signal.number == SIGCONT) {
      attempts_.hang_watch().NotePause();
      first_launch_.NoteContinued();
    }
    workers_.FollowWindowSize();
  }

  absl::Status Start() {
    // Mistakes in the options are caught before anything is written.
    ASSIGN_OR_RETURN(const pb::Options asked,
                     ResolveOptions(invocation_.settings, invocation_.working_dir));
    const bool has_peers = MostMachines(invocation_.command) > 1;
    if (has_peers && !asked.dir().empty() && !RunsInsideRank(invocation_.command))
      machines_.Expect(asked.dir());
    RETURN_IF_ERROR(script_.Create(asked));
    RETURN_IF_ERROR(RunToEnd(loop_, [this](const Done& done) { run().Configure({}, done); }));
    if (asked.dir().empty() && !invocation_.uses_library && has_peers) {
      console_.Say(
          "warning: in a job of several machines, give --dir. Without it, the others "
          "notice a lost machine only at the hang timeout.");
    }
    // Other commands get a directory when they name one or fail.
    if (asked.diagnose() || !asked.checkpoints().empty() || !asked.resume_args().empty()) {
      RETURN_IF_ERROR(RunToEnd(loop_, [this](const Done& done) { run().OpenDefault(done); }));
    }
    RETURN_IF_ERROR(script_.Open());
    RecordStart();
    return absl::OkStatus();
  }

  void RecordStart() {
    pb::Event event;
    pb::Event::Started& started = *event.mutable_started();
    started.set_pid(getpid());
    char host[256] = {};
    gethostname(host, sizeof host - 1);
    started.set_host(ValidUtf8(host));
    for (const std::string& word : invocation_.command) started.add_command(ValidUtf8(word));
    started.set_working_dir(ValidUtf8(invocation_.working_dir));
    *started.mutable_options() = run().options();
    started.set_version(kVersion);
    const std::string wandb_run_id = run().WandbRunId();
    started.set_wandb_run_id(ValidUtf8(wandb_run_id));
    workers_.set_wandb_run_id(wandb_run_id);
    machines_.KeepPrivate(started);
    runs_.RecordStart(std::move(event));
  }

  // With the state on disk, the mirror up to date and the last words said. Gives the exit code.
  int End(RunResult result) {
    script_.StopFollowing();
    workers_.ForbidForks();
    workers_.Clear();
    const bool ours = run().ownership().ok();
    if (ours) FlushToDisk(result);
    const std::vector<SupervisedRun*> others = runs_.Others();
    for (SupervisedRun* other : others) other->FlushAtEnd(result);
    const bool record_is_new = ours && result.state == Ended::FINISHED && RecordResult(result);
    // The doctor should see the GPU without our snapshots in it.
    for (SupervisedRun& one : runs_.all()) one.library.slots().KeepRanks({});
    const Worker* worker = workers_.worker().get();
    if (!result.message.empty() && (worker == nullptr || !worker->JustPrinted(result.message))) {
      console_.Say(result.message);
    }
    const RunResult own = result;
    if (ours && worker != nullptr)
      runs_.current().FinishMirror(runs_.uses_library(), record_is_new, result);
    if (ours && result.state == Ended::FINISHED) run().CleanUp();
    for (SupervisedRun* other : others) other->End(own, result);
    const Ended ended = ours ? RecordEnd(result) : Ended();
    if (result.call_doctor) diagnostics_.ShowDoctorsFindings();
    hook_.Finish(stop_, stop_.requested() ? stop_.time_for_last_work() : kHookLimit);
    if (ours && run().is_open() && !stop_.at_once()) Summarize(ended);
    if (result.state == Ended::GAVE_UP && result.call_doctor && run().is_open())
      diagnostics_.ShowReproducer();
    files_.Wait(absl::OkStatus).IgnoreError();

    // A slow reader gets all of the output, unless the run is told to stop.
    const auto printed = [this] { return console_.flushed(); };
    loop_.RunUntil([&] { return printed() || stop_.requested(); });
    stop_.Await(printed, kTimeToPrint);
    loop_.RunUntil(printed, kTimeToQuit);
    run().Close();
    files_.Wait(absl::OkStatus).IgnoreError();
    return result.exit_code;
  }

  void FlushToDisk(RunResult& result) {
    Saver& saver = library().saver();
    const absl::Status flushed = stop_.at_once() ? absl::CancelledError() : saver.FlushToDisk();
    if (run().is_abandoned() || (result.state == Ended::FINISHED && run().is_disposable())) return;
    if (absl::IsCancelled(flushed)) {
      result = Stopped();
      result.message += runs_.uses_library() ? ", without saving the newest state" : "";
    } else if (!flushed.ok()) {
      if (result.state != Ended::STOPPED && !result.message.empty()) console_.Say(result.message);
      result = RunResult::Failed(flushed);
    } else if (result.state == Ended::STOPPED && stop_.requested() && saver.on_disk()) {
      absl::StrAppend(&result.message, " with step ", saver.on_disk()->step(),
                      stop_.cause() == StopAtStepCause(run().options())
                          ? " saved. To continue the run, repeat the command without that setting."
                          : " saved. The same command continues the run.");
    } else if (result.state == Ended::GAVE_UP && saver.on_disk()) {
      absl::StrAppend(&result.message, "\nstep ", saver.on_disk()->step(), " is saved in ",
                      run().options().dir());
    }
  }

  // For a command that has exited 0. Says whether it has a result of its own.
  bool RecordResult(RunResult& result) {
    const std::optional<pb::FromWorker::Finished>& finished = library().finished();
    if (!finished) return false;
    if (finished->left_early()) {
      result.message =
          "the loop was left early, so the same command goes on from a whole step before that. "
          "To end a run for good, call Finish(true), or finish(mid_step=True) in Python.";
    }
    if (finished->has_id()) run().NoteEnded(finished->id());
    return finished->has_id();
  }

  Ended RecordEnd(const RunResult& result) {
    pb::Event event;
    Ended& ended = *event.mutable_ended();
    const auto& finished = library().finished();
    const bool left_early = result.exit_code == 0 && finished && finished->left_early();
    ended.set_state(left_early ? Ended::STOPPED : result.state);
    ended.set_exit_code(result.exit_code);
    if (const auto saved = library().saver().on_disk()) ended.set_step(saved->step());
    ended.set_message(ValidUtf8(result.message));
    run().AttachJournal();
    runs_.current().events.Record(event);
    return ended;
  }

  void Summarize(const Ended& ended) {
    const std::string shown(
        absl::StripPrefix(run().options().dir(), invocation_.working_dir + "/"));
    const auto read = [summarize = summarize_, home = run().home(), shown,
                       ended]() -> absl::StatusOr<std::string> {
      return summarize(home, ShellWords({shown}), ended);
    };
    const std::string summary = files_.Wait(read).value_or("");
    if (summary.empty()) return;
    if (runs_.count() > 1) {
      console_.Say("this command had ", runs_.count(), " runs and ", runs_.faults(),
                   runs_.faults() == 1 ? " fault" : " faults", ". The run that it ended in:");
    }
    console_.Say(summary);
  }

  const Invocation& invocation_;
  const SummaryFunction summarize_;
  EventLoop loop_;
  Console console_{loop_};
  FileThread files_{loop_, kStallLimit};
  StopRequest stop_{loop_, console_};
  EventHook hook_{loop_, console_, files_};
  ProgramRuns runs_{loop_, console_, files_, stop_, invocation_, hook_};
  SupervisedRun& first_ = runs_.current();
  OtherMachines machines_{loop_, console_, files_, stop_};
  FirstLaunch first_launch_{loop_, files_, invocation_};
  WorkerSet workers_{loop_,        console_, files_, stop_, invocation_, first_.context.options(),
                     first_launch_};
  SupervisedScript script_{loop_,       console_,       files_,       stop_,
                           invocation_, first_.context, first_.mirror};
  RequestHandler requests_{console_, stop_, runs_, first_launch_};
  Diagnostics diagnostics_{loop_, console_, files_, stop_, invocation_, runs_};
  AttemptRunner attempts_{loop_,    console_, files_,    stop_,     runs_,
                          workers_, script_,  requests_, machines_, diagnostics_};
};

}  // namespace

int RunSupervisor(const Invocation& invocation, SummaryFunction summarize) {
  return Supervisor(invocation, summarize).Run();
}

}  // namespace relight
