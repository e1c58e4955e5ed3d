#include "cli/check/trials.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "proto/channel/channel.h"
#include "recovery/overlay/overlay.h"

namespace relight {
namespace {

RunStatus StatusOf(const std::string& dir) {
  return StatusReader(dir).Read().value_or(RunStatus());
}

std::string LastLines(std::string_view heading, std::string_view output) {
  constexpr size_t kLines = 15;
  const std::vector<std::string_view> lines = absl::StrSplit(output, '\n', absl::SkipWhitespace());
  if (lines.empty()) return "";
  std::string text = absl::StrCat("\n", heading);
  for (size_t i = lines.size() - std::min(lines.size(), kLines); i < lines.size(); ++i) {
    // Of a progress bar, what was drawn last.
    const std::string_view line = absl::StripTrailingAsciiWhitespace(lines[i]);
    absl::StrAppend(&text, "\n  ", Printable(line.substr(line.rfind('\r') + 1).substr(0, 500)));
  }
  return text;
}

}  // namespace

bool Trial::completed() const {
  return (exit.code == 0 || exit.code == kExitStopped) && !status.checkpoints.empty();
}

absl::StatusOr<std::unique_ptr<Trials>> Trials::Create(std::vector<std::string> command,
                                                       absl::Duration start_timeout) {
  std::unique_ptr<Trials> trials(new Trials);
  trials->command_ = std::move(command);
  trials->start_timeout_ = start_timeout;
  const auto note = [self = trials.get()](Signal signal) {
    if (signal.number != SIGWINCH && signal.number != SIGCONT) self->stop_signal_ = signal.number;
  };
  ASSIGN_OR_RETURN(trials->signals_, Signals::Create(trials->loop_, note));
  return trials;
}

HelperJob Trials::Job(const std::string& dir, Settings flags) const {
  // Flags, because only they beat settings in the trainer's code.
  flags.insert({{"dir", dir},
                {"mirror", kNoMirror},
                {"on-event", ""},
                {"inject", ""},
                {"max-restarts", "0"},
                {"time-limit", "0"},
                {"skip-budget", "0"},
                {"checkpoint-every", "0"},
                {"keep-every", "0"},
                {"keep-last", "1"}});
  HelperJob job;
  job.shielded = false;
  job.overlay = Overlay{dir + "-overlay", {dir}};
  job.argv = {"relight", "run", "--fresh=0"};
  for (const auto& [name, value] : flags) {
    job.argv.insert(job.argv.end(), {"--" + name, value});
    job.environment[VariableName(name)] = std::nullopt;
  }
  job.argv.emplace_back("--");
  job.argv.insert(job.argv.end(), command_.begin(), command_.end());

  for (const char* name : {"fresh", "resume-step", "diagnose", "checkpoints", "resume-args"}) {
    job.environment[VariableName(name)] = std::nullopt;
  }
  job.environment[kSocketVariable] = std::nullopt;
  job.environment["WANDB_MODE"] = "disabled";  // Or these steps would join the user's real run.
  job.environment["_RELIGHT_CHECK"] = "1";     // The adapters then leave timings out of the state.
  // Each new run would otherwise draw a seed of its own.
  if (std::getenv(kSeedVariable) == nullptr) job.environment[kSeedVariable] = "0";
  return job;
}

absl::StatusOr<Trial> Trials::Run(const std::string& dir, Settings flags) {
  std::optional<HelperResult> result;
  ASSIGN_OR_RETURN(const std::unique_ptr<Helper> helper,
                   Helper::Start(loop_, Job(dir, std::move(flags)),
                                 [&](HelperResult given) { result = std::move(given); }));
  Trial trial;
  const auto over = [&] { return result.has_value() || stop_signal_ != 0; };
  // Nothing else would end a command that does not use the library.
  trial.too_slow = !loop_.RunUntil(over, start_timeout_) && !StatusOf(dir).first_restored;
  if (!trial.too_slow) loop_.RunUntil(over);
  helper->SetTimeLimit(absl::ZeroDuration());
  loop_.RunUntil([&] { return result.has_value(); });
  if (stop_signal_ != 0) {
    return MakeError(ErrorKind::kStopped,
                     absl::StrCat("the check was stopped by ", SignalName(stop_signal_)));
  }
  trial.exit = result->exit;
  trial.status = StatusOf(dir);
  trial.output_tail = LastLines("The end of its stdout:", result->output) +
                      LastLines("The end of its stderr:", result->errors);
  return trial;
}

}  // namespace relight
