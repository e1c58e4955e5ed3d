#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/message.h"
#include "cli/status/render.h"
#include "cli/status/words.h"

namespace relight {
namespace {

constexpr size_t kShown = 10;  // The newest so many of a list.
constexpr size_t kLineBytes = 500;
constexpr double kLongSilenceSeconds = 45;  // Steps are put on record every 15 s at least.

std::string Ago(int64_t unix_ms, absl::Time now) {
  const absl::Duration age = std::max(now - absl::FromUnixMillis(unix_ms), absl::ZeroDuration());
  if (age >= absl::Hours(48)) return absl::StrCat(age / absl::Hours(24), " days ago");
  if (age >= absl::Hours(2)) return absl::StrCat(absl::ToInt64Hours(age), " h ago");
  if (age >= absl::Minutes(2)) return absl::StrCat(absl::ToInt64Minutes(age), " min ago");
  return absl::StrCat(absl::ToInt64Seconds(age), " s ago");
}

std::string Steps(const std::vector<int64_t>& steps) {
  if (steps.size() <= kShown) return absl::StrJoin(steps, ", ");
  return absl::StrCat(steps.size() - kShown, " older, ",
                      absl::StrJoin(steps.end() - kShown, steps.end(), ", "));
}

std::string StepLine(const RunStatus& status) {
  if (!status.total_steps) return absl::StrCat(*status.step);
  const double share = static_cast<double>(*status.step) / static_cast<double>(*status.total_steps);
  return absl::StrFormat("%d of %d (%.0f%%)", *status.step, *status.total_steps,
                         std::floor(100 * share + 1e-9));
}

std::string SpeedLine(const RunStatus& status, absl::Time now) {
  const std::string speed = SpeedWords(*status.steps_per_second);
  if (status.state != RunState::kRunning) return speed + " on average";
  const int64_t last = status.timeline.last_step_unix_ms().value_or(0);
  const double silence = absl::ToDoubleSeconds(now - absl::FromUnixMillis(last));
  const bool stalled = silence > kLongSilenceSeconds + 3 / *status.steps_per_second;
  return stalled ? absl::StrCat(speed, ", but the last step was ", Ago(last, now)) : speed;
}

std::string MemoryLine(const TierStatus& tier) {
  std::vector<std::string> parts;
  if (tier.step && tier.age_seconds) {
    parts.push_back(absl::StrCat("step ", *tier.step, ", ", TimeWords(*tier.age_seconds),
                                 " old when last seen"));
  }
  if (tier.timing) {
    const int64_t every = tier.timing->every_steps();
    parts.push_back(absl::StrCat(FormatBytes(tier.timing->bytes()),
                                 every > 0 ? " every " + Counted(every, "step") : ""));
  }
  return absl::StrJoin(parts, "; ");
}

std::string CheckpointsLine(const RunStatus& status, absl::Time now) {
  const auto disk = status.tiers.find(pb::DISK);
  if (disk == status.tiers.end()) return "none";
  const std::optional<int64_t>& written = disk->second.unix_ms;
  return Steps(status.checkpoints) + (written ? "; the last written " + Ago(*written, now) : "");
}

std::string MachineLine(const MachineStatus& machine, absl::Time now) {
  std::string text(StateName(machine.state));
  if (!machine.host.empty()) absl::StrAppend(&text, " on ", machine.host);
  if (machine.step) absl::StrAppend(&text, ", step ", *machine.step);
  if (machine.updated_unix_ms) {
    absl::StrAppend(&text, ", last event ", Ago(*machine.updated_unix_ms, now));
  }
  return text;
}

std::string MirrorLine(const MirrorStatus& mirror, absl::Time now) {
  std::vector<std::string> parts;
  if (mirror.step) {
    const int64_t lag = mirror.lag_steps.value_or(0);
    parts.push_back(absl::StrCat("holds step ", *mirror.step));
    if (lag > 0) parts.push_back(absl::StrCat(lag, " steps behind"));
    if (mirror.may_upload_late) {
      parts.emplace_back("its mount may still have to upload it");
    } else if (lag == 0) {
      parts.emplace_back("up to date");
    }
  } else if (mirror.lag_steps) {
    parts.emplace_back("holds no checkpoint yet");
  }
  parts.push_back(mirror.synced_unix_ms ? "synced " + Ago(*mirror.synced_unix_ms, now)
                                        : "not synced yet");
  if (!mirror.error.empty()) parts.push_back("the last try failed: " + mirror.error);
  return absl::StrCat(mirror.path, mirror.path.empty() ? "" : ": ", absl::StrJoin(parts, ", "));
}

std::string FaultLine(const FaultRecord& record, absl::Time now) {
  const std::string& kernel = record.failed.fault().kernel();
  const std::string recovery = RecoveryWords(record);
  return absl::StrCat(FaultWords(record), kernel.empty() ? "" : " in ",
                      Clipped(kernel, kLineBytes / 2), ", ", Ago(record.unix_ms, now),
                      recovery.empty() ? "" : "; ", recovery);
}

std::string Shown(std::string_view text) { return Printable(Clipped(text, kLineBytes)); }

}  // namespace

std::string StatusText(const RunStatus& status, absl::Time now) {
  std::string text;
  const auto row = [&](std::string_view label, const auto&... value) {
    absl::StrAppendFormat(&text, "%-13s%s\n", label, Shown(absl::StrCat(value...)));
  };
  row("state", StateWords(status));
  if (status.started && !status.started->command().empty()) {
    row("command", absl::StrJoin(status.started->command(), " "));
  }
  if (status.updated_unix_ms) row("last event", Ago(*status.updated_unix_ms, now));
  if (status.step) {
    row("step", StepLine(status));
    if (status.steps_per_second) row("speed", SpeedLine(status, now));
    if (status.seconds_left) row("time left", TimeWords(*status.seconds_left));
    for (const auto& [tier, held] : status.tiers) {
      if (tier != pb::DISK) row(TierName(tier), MemoryLine(held));
    }
    row("checkpoints", CheckpointsLine(status, now));
  } else if (status.started && !status.started->options().checkpoints().empty()) {
    row("checkpoints", "the script's own, ", status.started->options().checkpoints());
  }
  if (status.mirror) row("mirror", MirrorLine(*status.mirror, now));
  if (!status.skipped_steps.empty()) row("skipped", Steps(status.skipped_steps));
  for (const MachineStatus& machine : status.machines) {
    row(absl::StrCat("machine ", machine.number), MachineLine(machine, now));
  }
  if (status.overhead_percent) {
    row("overhead", PercentWords(*status.overhead_percent), " of the training time");
  }
  if (status.timeline.has_steps()) row("work lost", LossWords(status.timeline));
  row("restarts", status.restarts);

  const size_t hidden = status.faults.size() - std::min(status.faults.size(), kShown);
  row("faults", status.faults.size(), hidden > 0 ? ", of which the last are" : "");
  for (size_t i = hidden; i < status.faults.size(); ++i) {
    absl::StrAppend(&text, "  ", Shown(FaultLine(status.faults[i], now)), "\n");
    const std::string& error = status.faults[i].failed.fault().error();
    if (!error.empty()) absl::StrAppend(&text, "    ", Shown(error), "\n");
    const std::string& place = status.faults[i].failed.fault().place();
    if (!place.empty()) absl::StrAppend(&text, "    at ", Shown(place), "\n");
  }
  return text;
}

}  // namespace relight
