#include "recovery/supervisor/ending.h"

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

void Land(Parts& parts, Ending& ending) {
  const StopRequest& stop = parts.around.stop;
  Saver& saver = parts.library.saver();
  const absl::Status landed = stop.at_once() ? absl::CancelledError() : saver.Land();
  if (absl::IsCancelled(landed)) {
    ending = Ending::Stopped(stop);
    ending.message += parts.uses_library ? ", without saving the newest state" : "";
  } else if (!landed.ok()) {
    if (ending.state != Ended::STOPPED && !ending.message.empty()) {
      parts.around.console.Say(ending.message);
    }
    ending = Ending::Failed(landed);
  } else if (ending.state == Ended::STOPPED && stop.requested() && saver.on_disk()) {
    absl::StrAppend(&ending.message, " with step ", saver.on_disk()->step(),
                    stop.cause() == StopAtStepCause(parts.run.options())
                        ? " saved. To continue the run, repeat the command without that setting."
                        : " saved. The same command continues the run.");
  } else if (ending.state == Ended::GAVE_UP && saver.on_disk()) {
    absl::StrAppend(&ending.message, "\nstep ", saver.on_disk()->step(), " is saved in ",
                    parts.run.options().dir());
  }
}

// For a command that has exited 0. Says whether it has a result of its own.
bool RecordEnd(Parts& parts, Ending& ending) {
  const std::optional<pb::FromWorker::Finished>& finished = parts.library.finished();
  if (!finished) return false;
  if (finished->left_early()) {
    ending.message =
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

Ending Ending::Stopped(const StopRequest& stop) {
  return {Ended::STOPPED, stop.exit_code(),
          absl::StrCat("stopped by ", stop.requested() ? stop.cause() : "SIGINT")};
}

Ending Ending::Failed(const absl::Status& status) {
  return {Ended::FAILED, ExitCodeFor(status, kExitCouldNotSave), std::string(status.message())};
}

int Conclude(Parts& parts, Ending ending) {
  Surroundings& around = parts.around;
  parts.crew.DismissStandby();
  parts.crew.Clear();
  const bool ours = parts.run.ownership().ok();
  if (ours) Land(parts, ending);
  const bool record_is_new = ours && ending.state == Ended::FINISHED && RecordEnd(parts, ending);
  // The doctor should see the GPU without our snapshots in it.
  parts.library.slots().DropTier(pb::DEVICE);
  parts.library.slots().DropTier(pb::HOST);
  const Worker* worker = parts.crew.worker();
  if (!ending.message.empty() && (worker == nullptr || !worker->JustPrinted(ending.message))) {
    around.console.Say(ending.message);
  }

  pb::Event event;
  Ended& ended = *event.mutable_ended();
  if (ours) {
    if (!around.stop.at_once() && worker != nullptr) {
      const absl::Status mirrored =
          parts.mirrorer.Finish(parts.uses_library, record_is_new, TimeForChores(around.stop));
      if (ending.state == Ended::FINISHED && !mirrored.ok()) ending = Ending::Failed(mirrored);
    }
    const auto& finished = parts.library.finished();
    const bool left_early = ending.exit_code == 0 && finished && finished->left_early();
    ended.set_state(left_early ? Ended::STOPPED : ending.state);
    ended.set_exit_code(ending.exit_code);
    if (const auto saved = parts.library.saver().on_disk()) ended.set_step(saved->step());
    ended.set_message(ValidUtf8(ending.message));
    parts.run.AttachJournal();
    parts.recorder.Record(event);
  }
  if (ending.call_doctor) parts.examiner.ShowDoctorsFindings();
  parts.recorder.Finish(around.stop.requested() ? TimeForChores(around.stop) : kHookLimit);
  if (ours && parts.run.is_open() && !around.stop.at_once()) Summarize(parts, ended);
  if (!ending.last_words.empty()) around.console.Say(ending.last_words);

  // A slow reader gets all of the output, unless the run is told to stop.
  const auto flushed = [&] { return around.console.flushed(); };
  around.Await([&] { return flushed() || around.stop.requested(); });
  around.Await(flushed, kLeastTimeForChores);
  return ending.exit_code;
}

}  // namespace relight
