#include "cli/checkpoints/messages.h"

#include <iostream>

#include "base/exit_code.h"
#include "base/message.h"

namespace relight {

int Complain(const absl::Status& status) {
  Say(status.message());
  return ExitCodeFor(status, absl::IsUnavailable(status) ? kExitEnvironment : kExitBadCheckpoint);
}

int Flushed(int exit_code) {
  if (std::cout.flush() || exit_code != 0) return exit_code;
  Say("cannot write to standard output.");
  return kExitCouldNotSave;
}

}  // namespace relight
