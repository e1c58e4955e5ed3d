#include "recovery/policy/run_result.h"

#include "absl/strings/str_cat.h"
#include "recovery/policy/messages.h"

namespace relight {

using Ended = pb::Event::Ended;

RunResult RunResult::Stopped(std::string_view cause, bool interrupted) {
  return {Ended::STOPPED, interrupted ? kExitInterrupted : kExitStopped,
          absl::StrCat("stopped by ", cause)};
}

RunResult RunResult::Failed(const absl::Status& error, int otherwise) {
  return {Ended::FAILED, ExitCodeFor(error, otherwise), std::string(error.message())};
}

RunResult RunResult::AfterFault(const Decision& decision, const AttemptOutcome& outcome,
                                const pb::Fault& fault, int attempts_without_progress,
                                const std::string& obstacle) {
  std::string message =
      absl::StrCat(DescribeEnd(decision, fault, attempts_without_progress), "\n", fault.advice());
  switch (decision.action) {
    case Decision::kPassOn: {
      if (!outcome.uses_library && !obstacle.empty() && fault.kind() != pb::USER_ERROR) {
        message = "not restarting, since the script would start over: " + obstacle;
      }
      const bool has_code = outcome.exit && outcome.exit->code != 0 && !outcome.hang;
      return {Ended::FAILED, has_code ? outcome.exit->code : kExitGaveUp, message};
    }
    case Decision::kNoPeers:
      return {Ended::GAVE_UP, kExitGaveUp, obstacle};
    case Decision::kBadGpu:
      return {Ended::FAILED, kExitGpuUnhealthy, message};
    case Decision::kBadEnvironment:
      return {Ended::FAILED, kExitEnvironment, message, /*call_doctor=*/true};
    default:
      return {Ended::GAVE_UP, kExitGaveUp, message, /*call_doctor=*/true};
  }
}

}  // namespace relight
