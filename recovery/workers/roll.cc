#include "recovery/workers/roll.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "recovery/launch/trainer_hook.h"
#include "recovery/process/proc.h"

namespace relight {
namespace {

constexpr char kVariable[] = "_RELIGHT_ROLL";
constexpr size_t kMostRead = 1 << 20;

bool HasEntry(int file, std::string_view start) {
  std::string text(kMostRead, '\0');
  text.resize(std::max<ssize_t>(pread(file, text.data(), text.size(), 0), 0));
  return absl::StrContains(text, absl::StrCat("\n", start));
}

}  // namespace

void Roll::OpenFor(Launch& launch) {
  launch.environment[kVariable] = std::nullopt;
  if (!launch.environment[kRunsVariable]) return;
  file_.reset(memfd_create("relight-roll", MFD_CLOEXEC));
  // By a path, since launchers close the descriptors that they do not know.
  launch.environment[kVariable] = absl::StrCat(OwnProcFolder(), "/fd/", file_.get());
}

bool Roll::HasArrays() const { return HasEntry(file_.get(), "arrays"); }
bool Roll::HasFramework() const { return HasEntry(file_.get(), "framework"); }

}  // namespace relight
