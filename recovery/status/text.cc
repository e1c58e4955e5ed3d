#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/message.h"
#include "recovery/classify/kinds.h"
#include "recovery/status/render.h"

namespace relight {
namespace {

constexpr size_t kShown = 10;  // The newest so many of a list.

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

std::string StateLine(const RunStatus& status) {
  std::string name = absl::StrReplaceAll(StateName(status.state), {{"_", " "}});
  switch (status.state) {
    case RunState::kRunning:
      return status.pid ? absl::StrCat(name, ", as process ", *status.pid, " on ", status.host)
                        : name;
    case RunState::kKilled:
      return name + ": no process holds the run, and its journal has no end";
    case RunState::kUnknown:
      return name + ": there is no journal to tell";
    case RunState::kFinished:
      return name;
    default:
      const std::string_view message = status.ended->message();
      return absl::StrCat(name, ", exit code ", status.ended->exit_code(),
                          message.empty() ? "" : ": ", message.substr(0, message.find('\n')));
  }
}

std::string MirrorLine(const MirrorStatus& mirror, absl::Time now) {
  std::vector<std::string> parts;
  if (mirror.step) {
    const int64_t lag = mirror.lag_steps.value_or(0);
    parts.push_back(absl::StrCat("holds step ", *mirror.step));
    parts.push_back(lag == 0 ? "up to date" : absl::StrCat(lag, " steps behind"));
  } else if (mirror.lag_steps) {
    parts.emplace_back("holds no checkpoint yet");
  }
  parts.push_back(mirror.synced_unix_ms ? "synced " + Ago(*mirror.synced_unix_ms, now)
                                        : "not synced yet");
  if (!mirror.error.empty()) parts.push_back("the last try failed: " + mirror.error);
  return absl::StrCat(mirror.path, mirror.path.empty() ? "" : ": ", absl::StrJoin(parts, ", "));
}

std::string Recovery(const FaultRecord& record) {
  if (!record.restored) {
    return record.resumed_file.empty() ? "" : "; resumed from " + record.resumed_file;
  }
  const pb::Event::Restored& restored = *record.restored;
  std::string text = "; started over";
  if (restored.tier() != pb::NO_TIER) {
    text = absl::StrCat("; resumed at step ", restored.id().step(), " from ",
                        absl::AsciiStrToLower(pb::Tier_Name(restored.tier())));
  }
  if (restored.has_recovery_ms())
    absl::StrAppendFormat(&text, " in %.0f ms", restored.recovery_ms());
  return text;
}

std::string FaultLine(const FaultRecord& record, absl::Time now) {
  const pb::Fault& fault = record.failed.fault();
  std::string text = KindName(fault.kind());
  if (record.injected) text += " (injected)";
  if (fault.step() >= 0) absl::StrAppend(&text, " at step ", fault.step());
  if (!fault.kernel().empty()) absl::StrAppend(&text, " in ", fault.kernel());
  return absl::StrCat(text, ", ", Ago(record.unix_ms, now), Recovery(record));
}

}  // namespace

std::string StatusText(const RunStatus& status, absl::Time now) {
  std::string text;
  const auto row = [&](std::string_view label, const auto&... value) {
    absl::StrAppendFormat(&text, "%-13s%s\n", label, Printable(absl::StrCat(value...)));
  };
  row("state", StateLine(status));
  if (status.started && !status.started->command().empty()) {
    row("command", absl::StrJoin(status.started->command(), " "));
  }
  if (status.updated_unix_ms) row("last event", Ago(*status.updated_unix_ms, now));
  if (status.step) {
    row("step", *status.step, status.total_steps ? absl::StrCat(" of ", *status.total_steps) : "");
    row("checkpoints", status.checkpoints.empty() ? "none" : Steps(status.checkpoints));
  } else if (status.started && !status.started->options().checkpoints().empty()) {
    row("checkpoints", "the script's own, ", status.started->options().checkpoints());
  }
  if (status.mirror) row("mirror", MirrorLine(*status.mirror, now));
  if (!status.skipped_steps.empty()) row("skipped", Steps(status.skipped_steps));
  row("restarts", status.restarts);

  const size_t hidden = status.faults.size() - std::min(status.faults.size(), kShown);
  row("faults", status.faults.size(), hidden > 0 ? ", of which the last are" : "");
  for (size_t i = hidden; i < status.faults.size(); ++i) {
    absl::StrAppend(&text, "  ", Printable(FaultLine(status.faults[i], now)), "\n");
    const std::string& error = status.faults[i].failed.fault().error();
    if (!error.empty()) absl::StrAppend(&text, "    ", Printable(error), "\n");
  }
  return text;
}

}  // namespace relight
