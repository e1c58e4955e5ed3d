#include "base/exit_code.h"

#include <string>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"

namespace relight {

constexpr std::string_view kPayload = "relight/exit_code";

absl::Status ExitError(int exit_code, std::string_view message) {
  absl::Status status = absl::FailedPreconditionError(message);
  status.SetPayload(kPayload, absl::Cord(std::to_string(exit_code)));
  return status;
}

int ExitCodeOf(const absl::Status& status, int otherwise) {
  const auto payload = status.GetPayload(kPayload);
  int code = 0;
  return payload && absl::SimpleAtoi(std::string(*payload), &code) ? code : otherwise;
}

}  // namespace relight
