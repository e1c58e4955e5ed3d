#include "recovery/supervisor/run_result.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "base/advice.h"
#include "base/exit_code.h"
#include "proto/json.h"

namespace relight {
namespace {

using Ended = pb::Event::Ended;

constexpr absl::Duration kHookLimit = absl::Seconds(60);
constexpr absl::Duration kLeastTimeForChores = absl::Seconds(3);

// What is left of the grace period. Whoever pressed Ctrl-C can press it again.
absl::Duration TimeForChores(const StopRequest& stop) {
  if (stop.exit_code() == kExitInterrupted) return absl::InfiniteDuration();
  return std::max(std::min(stop.grace_left(), stop.grace()), kLeastTimeForChores);
}

void FlushToDisk(Parts& parts, RunResult& result) {
  const StopRequest& stop = parts.around.stop;
  Saver& saver = parts.library.saver();
  const absl::Status flushed = stop.at_once() ? absl::CancelledError() : saver.FlushToDisk();
  if (absl::IsCancelled(flushed)) {
    result = RunResult::Stopped(stop);
    result.message += parts.uses_library ? ", without saving the newest state" : "";
  } else if (!flushed.ok()) {
    if (result.state != Ended::STOPPED && !result.message.empty()) {
      parts.around.console.Say(result.message);
    }
    result = RunResult::Failed(flushed);
  } else if (result.state == Ended::STOPPED && stop.requested() && saver.on_disk()) {
    absl::StrAppend(&result.message, " with step ", saver.on_disk()->step(),
                    stop.cause() == StopAtStepCause(parts.run.options())
                        ? " saved. To continue the run, repeat the command without that setting."
                        : " saved. The same command continues the run.");
  } else if (result.state == Ended::GAVE_UP && saver.on_disk()) {
    absl::StrAppend(&result.message, "\nstep ", saver.on_disk()->step(), " is saved in ",
                    parts.run.options().dir());
  }
}

// For a command that has exited 0. Says whether it has a result of its own.
bool RecordEnd(Parts& parts, RunResult& result) {
  const std::optional<pb::FromWorker::Finished>& finished = parts.library.finished();
  if (!finished) return false;
  if (finished->left_early()) {
    result.message =
        "the loop was left early, so the same command goes on from a whole step before that. "
        "To end a run for good, call finish.";
  }
  if (finished->has_id()) parts.run.NoteEnded(finished->id());
  return finished->has_id();
}

void Summarize(Parts& parts, const Ended& ended) {
  const std::string& dir = parts.run.options().dir();
  const std::string shown(absl::StripPrefix(dir, parts.invocation.working_dir + "/"));
  const std::string summary = parts.summarize(parts.run.home(), ShellWords({shown}), ended);
  if (!summary.empty()) parts.around.console.Say(summary);
}

}  // namespace

std::string StopAtStepCause(const pb::Options& options) {
  return OptionAdvice("stop-at-step", absl::StrCat(options.stop_at_step()));
}

RunResult RunResult::Stopped(const StopRequest& stop) {
  return {Ended::STOPPED, stop.exit_code(),
          absl::StrCat("stopped by ", stop.requested() ? stop.cause() : "SIGINT")};
}

RunResult RunResult::Failed(const absl::Status& status) {
  return {Ended::FAILED, ExitCodeFor(status, kExitCouldNotSave), std::string(status.message())};
}

int Conclude(Parts& parts, RunResult result) {
  Surroundings& around = parts.around;
  parts.workers.DismissStandby();
  parts.workers.Clear();
  const bool ours = parts.run.ownership().ok();
  if (ours) FlushToDisk(parts, result);
  const bool record_is_new = ours && result.state == Ended::FINISHED && RecordEnd(parts, result);
  // The doctor should see the GPU without our snapshots in it.
  parts.library.slots().DropTier(pb::DEVICE);
  parts.library.slots().DropTier(pb::HOST);
  const Worker* worker = parts.workers.worker();
  if (!result.message.empty() && (worker == nullptr || !worker->JustPrinted(result.message))) {
    around.console.Say(result.message);
  }

  pb::Event event;
  Ended& ended = *event.mutable_ended();
  if (ours) {
    if (!around.stop.at_once() && worker != nullptr) {
      const absl::Status mirrored =
          parts.mirror.Finish(parts.uses_library, record_is_new, TimeForChores(around.stop));
      if (result.state == Ended::FINISHED && !mirrored.ok()) result = RunResult::Failed(mirrored);
    }
    const auto& finished = parts.library.finished();
    const bool left_early = result.exit_code == 0 && finished && finished->left_early();
    ended.set_state(left_early ? Ended::STOPPED : result.state);
    ended.set_exit_code(result.exit_code);
    if (const auto saved = parts.library.saver().on_disk()) ended.set_step(saved->step());
    ended.set_message(ValidUtf8(result.message));
    parts.run.AttachJournal();
    parts.events.Record(event);
  }
  if (result.call_doctor) parts.diagnostics.ShowDoctorsFindings();
  parts.events.Finish(around.stop.requested() ? TimeForChores(around.stop) : kHookLimit);
  if (ours && parts.run.is_open() && !around.stop.at_once()) Summarize(parts, ended);
  if (!result.last_words.empty()) around.console.Say(result.last_words);

  // A slow reader gets all of the output, unless the run is told to stop.
  const auto flushed = [&] { return around.console.flushed(); };
  around.Await([&] { return flushed() || around.stop.requested(); });
  around.Await(flushed, kLeastTimeForChores);
  return result.exit_code;
}

}  // namespace relight
