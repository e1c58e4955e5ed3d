#include "recovery/storage/earlier_commands.h"

#include "absl/strings/str_cat.h"
#include "base/exit_code.h"
#include "checkpoint/store/layout.h"
#include "recovery/journal/reader.h"

namespace relight {
namespace {

bool IsInterruption(const pb::Event::Ended& ended) {
  return ended.state() == pb::Event::Ended::STOPPED &&
         (ended.exit_code() == kExitStopped || ended.exit_code() == kExitInterrupted);
}

}  // namespace

EarlierCommands EarlierCommands::Read(const std::string& dir) {
  EarlierCommands earlier;
  std::optional<pb::Event::Started> accepted;
  JournalReader reader(dir);
  reader.SkipMetrics();
  reader
      .Read(/*may_grow=*/false,
            [&](const pb::Event& event) {
              const bool failed =
                  event.has_failed() && event.failed().answer() != pb::Event::Failed::UNDONE;
              if (failed || event.has_ended()) earlier.interrupted_job.reset();
              if (event.ended().provisional()) return;
              earlier.vanished = !event.has_ended() && (earlier.vanished || event.has_started());
              if (event.has_started()) accepted = earlier.last;
              if (event.has_saved() || event.has_progress()) accepted = earlier.last;
              if (event.ended().exit_code() == kExitBadCheckpoint) earlier.last = accepted;
              earlier.ended_well |= event.ended().state() == pb::Event::Ended::FINISHED &&
                                    event.ended().exit_code() == 0;
              if (event.restored().has_job_id())
                earlier.interrupted_job = event.restored().job_id();
              if (event.has_started()) {
                const pb::Options& options = event.started().options();
                earlier.last = event.started();
                earlier.fresh = options.fresh();  // The journal is only opened once that is done.
                // A repeat that is stopped before its restore hands the step on.
                if (!options.has_resume_step() || options.resume_step() != earlier.resume_step) {
                  earlier.resume_step.reset();
                }
              } else if (event.has_restored()) {
                earlier.fresh |= event.restored().fresh();
                if (event.restored().has_resume_step())
                  earlier.resume_step = event.restored().resume_step();
              } else if (event.has_went_back()) {
                earlier.resume_step = event.went_back().step();
              } else if (event.has_ended() && !IsInterruption(event.ended())) {
                earlier.fresh = false;
                earlier.resume_step.reset();
              } else if (event.has_saved() && event.saved().has_id()) {
                earlier.saved = event.saved().id();
                earlier.ended_well = false;
              } else if (event.has_injected()) {
                earlier.fired_injections.insert(KeyOf(event.injected()));
              }
            })
      .IgnoreError();
  return earlier;
}

std::string EarlierCommands::Sources(const std::string& dir) const {
  return absl::StrCat(dir, "/", kJournalName, mirrors_record.empty() ? "" : " and ",
                      mirrors_record);
}

}  // namespace relight
