#include "recovery/policy/messages.h"

#include "absl/strings/str_cat.h"
#include "base/advice.h"
#include "base/message.h"
#include "recovery/classify/kinds.h"

namespace relight {
namespace {

constexpr char kMightStartOver[] =
    "not restarting, since a command that starts over could overwrite its own checkpoints. Say how "
    "it resumes (--checkpoints, --resume-args) or give --max-restarts.";

std::string_view Source(const pb::Event::Restored& restored) {
  if (restored.rescued()) return "the dead worker's own GPU memory";
  switch (restored.tier()) {
    case pb::DEVICE:
      return "the device snapshot";
    case pb::HOST:
      return "the host snapshot";
    case pb::MIRROR:
      return "the mirror";
    default:
      return "the checkpoint on disk";
  }
}

}  // namespace

std::string DescribeFault(const pb::Fault& fault) {
  std::string text = KindName(fault.kind());
  if (fault.has_rank()) absl::StrAppend(&text, " on rank ", fault.rank());
  if (fault.step() >= 0) absl::StrAppend(&text, " at step ", fault.step());
  if (!fault.scope().empty()) absl::StrAppend(&text, " in '", fault.scope(), "'");
  absl::StrAppend(&text, ": ", fault.error());
  if (!fault.noticed_by().empty()) absl::StrAppend(&text, " (noticed by ", fault.noticed_by(), ")");
  if (!fault.kernel().empty()) absl::StrAppend(&text, "\nthe kernel is ", fault.kernel());
  if (!fault.source_location().empty()) absl::StrAppend(&text, ", at ", fault.source_location());
  if (!fault.place().empty()) absl::StrAppend(&text, "\nit was at ", fault.place());
  if (!fault.stacks_file().empty()) {
    absl::StrAppend(&text, "\nthe stacks are in ", fault.stacks_file());
  }
  return text;
}

std::string DescribeRestore(const pb::Event::Restored& restored, std::string_view dir) {
  std::string text;
  for (const std::string& line : restored.passed_over()) {
    absl::StrAppend(&text, "passed over ", line, "\n");
  }
  if (restored.finished() && !restored.has_recovery_ms()) {
    return absl::StrCat(text, "the run in ", dir, " has already finished, at step ",
                        restored.id().step(), ". Ask for more steps to continue it, or use ",
                        OptionAdvice("fresh"), " to start over.");
  }
  if (restored.tier() != pb::NO_TIER) {
    absl::StrAppend(&text, "resumed at step ", restored.id().step(), " from ", Source(restored));
  } else if (restored.has_recovery_ms() || !text.empty()) {
    absl::StrAppend(&text, "started again from the beginning");
  }
  if (restored.has_recovery_ms()) {
    absl::StrAppend(&text, ", ", TimeWords(restored.recovery_ms() / 1000), " after the fault");
  }
  return text;
}

std::string DescribeRetry(const Decision& decision, const pb::Fault& fault) {
  const std::string when =
      decision.delay > absl::ZeroDuration() ? " in " + TimeWords(decision.delay) : "";
  switch (decision.action) {
    case Decision::kRestartFromOlder:
      if (fault.kind() == pb::BAD_STEP) return "restarting from a state before that step";
      return absl::StrCat(fault.kind() == pb::USER_ERROR ? "it failed at once on its checkpoint"
                                                         : "no progress since the last failure",
                          "; restarting", when, " from older state, if there is any");
    case Decision::kDiagnose:
      return fault.kind() == pb::DEVICE_ASSERT ? "a restart would fail the same way"
                                               : "still no progress";
    case Decision::kSkipStep:
      return absl::StrCat("skipping step ", fault.step(), ", as the skip budget allows");
    default:
      return absl::StrCat("restarting", when);
  }
}

std::string DescribeEnd(const Decision& decision, const pb::Fault& fault,
                        int attempts_without_progress) {
  if (decision.before_progress) {
    return "not restarting: this error may pass, but is waited out only once the run has made "
           "progress";
  }
  switch (decision.action) {
    case Decision::kBadEnvironment:
      if (!decision.passing) return "stopping: no restart can mend this environment";
      return decision.state.waits > 0 ? "stopping: waiting has not mended this environment"
                                      : kMightStartOver;
    case Decision::kBadGpu:
      return fault.kind() == pb::CORRUPTION
                 ? "stopping: steps keep being corrupted on this hardware"
                 : "stopping: the GPU failed its check";
    case Decision::kOutOfRestarts:
      return absl::StrCat("giving up after ", decision.state.restarts,
                          decision.state.restarts == 1 ? " restart" : " restarts",
                          ", the most that ", OptionAdvice("max-restarts", "N"), " allows");
    case Decision::kGiveUp:
      return absl::StrCat("giving up: ", attempts_without_progress, " attempts in a row failed",
                          fault.step() >= 0
                              ? absl::StrCat(" without getting past step ", fault.step())
                              : " without progress");
    default:
      return fault.kind() == pb::USER_ERROR ? "not restarting" : kMightStartOver;
  }
}

std::string StopAtStepCause(const pb::Options& options) {
  return OptionAdvice("stop-at-step", absl::StrCat(options.stop_at_step()));
}

}  // namespace relight
