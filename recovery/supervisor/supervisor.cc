#include "recovery/supervisor/supervisor.h"

#include <unistd.h>

#include <csignal>
#include <utility>

#include "base/error.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "base/version.h"
#include "proto/json.h"
#include "recovery/supervisor/restart_loop.h"

namespace relight {
namespace {

void RecordStart(Parts& parts) {
  pb::Event event;
  pb::Event::Started& started = *event.mutable_started();
  started.set_pid(getpid());
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  started.set_host(ValidUtf8(host));
  for (const std::string& word : parts.invocation.command) started.add_command(ValidUtf8(word));
  started.set_working_dir(ValidUtf8(parts.invocation.working_dir));
  *started.mutable_options() = parts.run.options();
  started.set_version(kVersion);
  started.set_wandb_run_id(ValidUtf8(parts.run.WandbRunId()));
  parts.machines.KeepPrivate(started);
  parts.events.Record(std::move(event));
}

absl::StatusOr<RunResult> Run(Parts& parts) {
  const Invocation& invocation = parts.invocation;
  // Mistakes in the options are caught before anything is written.
  ASSIGN_OR_RETURN(const pb::Options asked,
                   ResolveOptions(invocation.settings, invocation.working_dir));
  ASSIGN_OR_RETURN(ScriptRun script, ScriptRun::Create(asked));
  RETURN_IF_ERROR(parts.run.Configure({}));
  if (asked.dir().empty() && !invocation.uses_library && MostMachines(invocation.command) > 1) {
    parts.around.console.Say(
        "warning: in a job of several machines, give --dir. Without it, the others "
        "notice a lost machine only at the hang timeout.");
  }
  // Other commands get a directory when they name one or fail.
  if (asked.diagnose() || !asked.checkpoints().empty() || !asked.resume_args().empty()) {
    RETURN_IF_ERROR(parts.run.OpenDefault());
  }
  if (!asked.checkpoints().empty())
    RETURN_IF_ERROR(script.Open(parts.run.options(), parts.run.starts_over()));
  if (!script.Newest().empty() && !parts.run.earlier().ended_well) {
    const std::string obstacle = script.WhyItWillNotResume(invocation.command);
    if (!obstacle.empty()) return MisuseError(obstacle);
  }
  RecordStart(parts);
  parts.mirror.FollowScript();
  return RestartLoop(parts, std::move(script)).Run();
}

}  // namespace

int RunSupervisor(const Invocation& invocation, SummaryFunction summarize) {
  Parts parts(invocation, summarize);
  StopRequest& stop = parts.around.stop;
  auto signals = Signals::Create(parts.around.loop, [&](const Signal& signal) {
    if (IsStopSignal(signal.number)) return stop.OnSignal(signal);
    if (signal.number == SIGCONT) {
      parts.hang_watch.Restart();
      parts.first_launch.NoteContinued();
    }
    parts.workers.FollowWindowSize();
  });
  if (!signals.ok()) {
    Say(signals.status().message());
    return kExitGaveUp;
  }
  absl::StatusOr<RunResult> result = Run(parts);
  if (!result.ok())
    result = stop.requested() ? RunResult::Stopped(stop) : RunResult::Failed(result.status());
  // Signals stay blocked to the end, so that a late one cannot change the exit code.
  [[gnu::used]] static const Signals* const kept = signals->release();
  return Conclude(parts, *std::move(result));
}

}  // namespace relight
