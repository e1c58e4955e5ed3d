#include "recovery/supervisor/supervised_run.h"

#include <optional>
#include <utility>

namespace relight {
namespace {

using Ended = pb::Event::Ended;

}  // namespace

void SupervisedRun::PutAway(bool is_first, const Done& done) {
  library.PutAway([this, is_first, done](const absl::Status& status) {
    if (status.ok()) {
      Ended ended;
      ended.set_state(Ended::STOPPED);
      ended.set_provisional(true);
      RecordEnd(ended);
      is_first ? context.CloseAndHold() : context.Close();
    }
    done(status);
  });
}

void SupervisedRun::TakeOut(const Done& done) {
  if (context.is_open()) return done(absl::OkStatus());
  library.saver().NoteOnDisk(std::nullopt);  // The program may have removed the directory.
  context.Reopen(done);
}

void SupervisedRun::RecordEnd(Ended ended) {
  const std::optional<pb::FromWorker::Finished>& finished = library.finished();
  if (finished || ended.state() == Ended::FINISHED) {
    ended.set_state(finished && !finished->left_early() ? Ended::FINISHED : Ended::STOPPED);
    ended.clear_message();
  }
  ended.clear_step();
  if (const auto saved = library.saver().on_disk()) ended.set_step(saved->step());
  pb::Event event;
  *event.mutable_ended() = std::move(ended);
  events.RecordInJournal(std::move(event));
}

void SupervisedRun::FinishMirror(bool uses_library, bool record_is_new, RunResult& result) {
  if (stop_.at_once() || context.is_abandoned()) return;
  const absl::Status mirrored =
      mirror.Finish(uses_library, record_is_new, stop_.time_for_last_work());
  const bool stopped_at_step =
      result.state == Ended::STOPPED && stop_.requested() && stop_.signal() == 0;
  if ((result.state == Ended::FINISHED || stopped_at_step) && !mirrored.ok())
    result = RunResult::Failed(mirrored);
}

void SupervisedRun::FlushAtEnd(RunResult& result) {
  if (!context.is_open() || context.is_abandoned() || stop_.at_once()) return;
  const absl::Status flushed = library.saver().FlushToDisk();
  if (flushed.ok() || absl::IsCancelled(flushed)) return;
  if (!result.message.empty()) console_.Say(result.message);
  result = RunResult::Failed(flushed);
}

void SupervisedRun::End(const RunResult& program, RunResult& result) {
  const bool was_put_away = !context.is_open();
  // After a stop the same command goes on, and time is short.
  const bool goes_on = program.state == Ended::STOPPED && program.exit_code != 0;
  if (was_put_away && (stop_.at_once() || (goes_on && !mirror.is_behind()) || !context.Relock()))
    return context.Close();
  const std::optional<pb::FromWorker::Finished>& finished = library.finished();
  const bool has_result = program.state == Ended::FINISHED && finished && finished->has_id();
  if (has_result) context.NoteEnded(finished->id());
  FinishMirror(/*uses_library=*/true, has_result, result);
  if (result.state == Ended::FINISHED) context.CleanUp();
  Ended ended;
  ended.set_state(was_put_away ? Ended::STOPPED : program.state);
  ended.set_exit_code(program.exit_code);
  ended.set_provisional(goes_on);
  context.AttachJournal();
  RecordEnd(ended);
  context.Close();
}

}  // namespace relight
