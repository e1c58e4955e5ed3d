#include "cli/status/summary.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "cli/status/tally.h"
#include "cli/status/words.h"
#include "recovery/journal/reader.h"

namespace relight {
namespace {

constexpr int64_t kMostBytes = 16 << 20;  // A stop's grace period may be running.

std::string Outcome(const RunStatus& status, const pb::Event::Ended& ended, bool partial) {
  std::string text = absl::StrReplaceAll(
      absl::AsciiStrToLower(pb::Event::Ended::State_Name(ended.state())), {{"_", " "}});
  if (ended.state() == pb::Event::Ended::FINISHED) {
    if (status.step) absl::StrAppend(&text, " at step ", *status.step);
  } else if (ended.has_step()) {
    absl::StrAppend(&text, " with step ", ended.step(),
                    status.total_steps ? absl::StrCat(" of ", *status.total_steps) : "", " saved");
  }
  if (!partial) absl::StrAppend(&text, " after ", TimeWords(status.timeline.now()));
  if (const auto speed = status.timeline.MeanSpeed()) {
    absl::StrAppend(&text, ", ", SpeedWords(*speed));
  }
  if (status.overhead_percent) {
    absl::StrAppend(&text, "; Relight took ", PercentWords(*status.overhead_percent),
                    " of the training time");
  }
  return text;
}

std::string Faults(const RunStatus& status) {
  const Timeline& timeline = status.timeline;
  std::string text = "no faults";
  if (!status.faults.empty()) {
    text = absl::StrCat(Counted(status.faults.size(), "fault"), " (", KindsWords(status), "), ",
                        Counted(status.restarts, "restart"));
  }
  if (timeline.has_steps() && !status.faults.empty() && status.restarts > 0) {
    const auto seconds = timeline.SecondsByActivity();
    absl::StrAppend(&text, " in ",
                    TimeWords(seconds[Timeline::kRecovering] + seconds[Timeline::kDiagnosing]));
  }
  if (timeline.has_steps()) absl::StrAppend(&text, "; work lost: ", LossWords(timeline));
  return text;
}

}  // namespace

std::string ClosingSummary(const std::string& dir, const std::string& shown_dir,
                           const pb::Event::Ended& ended) {
  RunStatus status;
  Tally tally(status);
  JournalReader reader(dir);
  const bool partial = reader.KeepToLast(kMostBytes);
  bool eventful = false;
  const absl::Status read = reader.Read(/*may_grow=*/false, [&](const pb::Event& event) {
    tally.Add(event);
    eventful = !event.has_started() && (eventful || event.has_progress() || event.has_failed());
  });
  if (!read.ok() || !eventful) return "";
  return absl::StrCat(Outcome(status, ended, partial), "\n",
                      partial ? "in the last " + TimeWords(status.timeline.now()) + ": " : "",
                      Faults(status), "\nto see more: relight report ", shown_dir);
}

}  // namespace relight
