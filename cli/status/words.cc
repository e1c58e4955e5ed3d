#include "cli/status/words.h"

#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/exit_code.h"
#include "recovery/classify/kinds.h"

namespace relight {

std::string SpeedWords(double steps_per_second) {
  if (steps_per_second < 1) return TimeWords(1 / steps_per_second) + "/step";
  return absl::StrFormat("%.*f steps/s", steps_per_second < 100 ? 1 : 0, steps_per_second);
}

std::string Counted(int64_t count, std::string_view singular) {
  return absl::StrCat(count, " ", singular, count == 1 ? "" : "s");
}

std::string PercentWords(double percent) {
  return percent < 0.1 ? "under 0.1%" : absl::StrFormat("%.1f%%", percent);
}

std::string TierName(pb::Tier tier) { return absl::AsciiStrToLower(pb::Tier_Name(tier)); }

std::string Clipped(std::string_view text, size_t most_bytes) {
  if (text.size() <= most_bytes) return std::string(text);
  while (most_bytes > 0 && (text[most_bytes] & 0xc0) == 0x80) --most_bytes;
  return absl::StrCat(text.substr(0, most_bytes), "...");
}

std::string StateWords(const RunStatus& status) {
  std::string name = absl::StrReplaceAll(StateName(status.state), {{"_", " "}});
  switch (status.state) {
    case RunState::kRunning:
      return status.pid ? absl::StrCat(name, ", as process ", *status.pid, " on ", status.host)
                        : name;
    case RunState::kKilled:
      return name + ": no process holds the run, and its journal has no end";
    case RunState::kUnknown:
      return name + ": there are no events to tell";
    case RunState::kFinished:
      return name;
    default:
      std::string message = status.ended->message();
      if (status.state == RunState::kFailed && status.ended->exit_code() != kExitCouldNotSave &&
          status.timeline.attempts().back().fault != pb::NO_FAILURE) {
        message = status.faults.back().failed.fault().error();
      }
      return absl::StrCat(name, ", exit code ", status.ended->exit_code(),
                          message.empty() ? "" : ": ", message.substr(0, message.find('\n')));
  }
}

std::string FaultWords(const FaultRecord& record) {
  const pb::Fault& fault = record.failed.fault();
  std::string text = KindName(fault.kind());
  if (record.injected) text += " (injected)";
  if (fault.has_rank()) absl::StrAppend(&text, " on rank ", fault.rank());
  if (record.machine > 0 && !fault.has_rank())
    absl::StrAppend(&text, " on machine ", record.machine);
  if (fault.step() >= 0) absl::StrAppend(&text, " at step ", fault.step());
  return text;
}

std::string RecoveryWords(const FaultRecord& record) {
  if (record.failed.answer() == pb::Event::Failed::UNDONE) return "undone by the audit";
  if (!record.restored) {
    return record.resumed_file.empty() ? "" : "resumed from " + record.resumed_file;
  }
  const pb::Event::Restored& restored = *record.restored;
  std::string text = "started over";
  if (restored.tier() != pb::NO_TIER) {
    text = absl::StrCat(
        "resumed at step ", restored.id().step(), " from ",
        restored.rescued() ? "the dead worker's own GPU memory" : TierName(restored.tier()));
  }
  if (restored.has_recovery_ms()) {
    absl::StrAppend(&text, " in ", TimeWords(restored.recovery_ms() / 1000));
  }
  return text;
}

std::string KindsWords(const RunStatus& status) {
  std::map<pb::FailureKind, int64_t> counts;
  for (const FaultRecord& record : status.faults) {
    const pb::FailureKind kind = record.failed.fault().kind();
    if (pb::FailureKind_IsValid(kind)) ++counts[kind];
  }
  return absl::StrJoin(counts, ", ", [](std::string* text, const auto& count) {
    absl::StrAppend(text, count.second, " ", KindName(count.first));
  });
}

std::string LossWords(const Timeline& timeline) {
  if (timeline.lost_steps() == 0) return "none";
  return absl::StrCat(Counted(timeline.lost_steps(), "step"), " (",
                      TimeWords(timeline.SecondsByActivity()[Timeline::kLost]), ")");
}

}  // namespace relight
