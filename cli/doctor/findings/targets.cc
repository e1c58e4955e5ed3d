#include "cli/doctor/findings/targets.h"

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace relight::doctor {

Fit FitOf(std::string_view target, int capability) {
  const bool ptx = absl::ConsumePrefix(&target, "compute_");
  if (!ptx && !absl::ConsumePrefix(&target, "sm_")) return Fit::kNone;
  const bool one_architecture = absl::ConsumeSuffix(&target, "a");
  const bool one_family = absl::ConsumeSuffix(&target, "f") || !ptx;
  int built = 0;
  if (!absl::SimpleAtoi(target, &built) || built > capability) return Fit::kNone;
  if (one_architecture && built != capability) return Fit::kNone;
  if (one_family && built / 10 != capability / 10) return Fit::kNone;
  return ptx ? Fit::kPtx : Fit::kMachineCode;
}

}  // namespace relight::doctor
