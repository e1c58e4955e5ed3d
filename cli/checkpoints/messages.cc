#include "cli/checkpoints/messages.h"

#include <iostream>

#include "base/exit_code.h"
#include "base/message.h"

namespace relight {

int Complain(const absl::Status& status) {
  Say(status.message());
  return ExitCodeFor(status, absl::IsUnavailable(status) ? kExitEnvironment : kExitBadCheckpoint);
}

void WarnIfLeftEarly(const pb::State& state) {
  if (!state.left_early()) return;
  Say("warning: this is the state in which the program left its loop, so its last step may be "
      "unfinished.");
}

int Flushed(int exit_code) {
  if (std::cout.flush() || exit_code != 0) return exit_code;
  Say("cannot write to standard output.");
  return kExitCouldNotSave;
}

}  // namespace relight
