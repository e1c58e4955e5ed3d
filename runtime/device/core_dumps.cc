#include "runtime/device/core_dumps.h"

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/message.h"
#include "runtime/cuda/driver.h"

namespace relight {
namespace {

constexpr char kFlags[] = "CUDA_COREDUMP_GENERATION_FLAGS";
constexpr char kOlderSpelling[] = "CUDA_ENABLE_CPU_COREDUMP_ON_EXCEPTION";

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool IsSkipAbort(std::string_view flags) {
  return absl::StrContainsIgnoreCase(flags, "skip_abort");
}

bool SkipsAbort() {
  const std::string_view dumps = Variable("CUDA_ENABLE_COREDUMP_ON_EXCEPTION");
  return !dumps.empty() && dumps != "0" &&
         (IsSkipAbort(Variable(kFlags)) || Variable(kOlderSpelling) == "0");
}

bool DriverHasStarted() {
  int devices = 0;
  return DriverIsLoaded() && OpenDriver().ok() && cu().cuDeviceGetCount(&devices) == CUDA_SUCCESS;
}

__attribute__((constructor)) void TakeOutSkipAbort() {
  if (!SkipsAbort() || DriverHasStarted()) return;
  std::vector<std::string> flags = absl::StrSplit(Variable(kFlags), ',', absl::SkipEmpty());
  flags.erase(std::remove_if(flags.begin(), flags.end(), IsSkipAbort), flags.end());
  unsetenv(kOlderSpelling);
  unsetenv(kFlags);
  if (!flags.empty()) setenv(kFlags, absl::StrJoin(flags, ",").c_str(), 1);
  Say("running without the GPU core dump flag skip_abort, which would hide faults from snapshots");
}

}  // namespace

absl::Status CheckCoreDumpFlags() {
  if (!SkipsAbort()) return absl::OkStatus();
  return EnvironmentError(
      absl::StrCat("GPU core dumps are on with skip_abort, which would hide faults "
                   "from snapshots. Take it out of ",
                   kFlags, ", and unset ", kOlderSpelling, "."));
}

}  // namespace relight
