// The supervisor's end of proto/progress/stack_file.h.
#pragma once

#include <sys/types.h>

#include <vector>

#include "base/unique_fd.h"
#include "recovery/process/launch.h"
#include "recovery/process/proc.h"
#include "recovery/stacks/stacks.h"

namespace relight {

// It is in memory, so no call blocks.
class StackFile {
 public:
  // Tells `launch` where it is.
  void OpenFor(Launch& launch);

  ProcessStacks Read(pid_t pid) const;
  // Of every process that has written the stack of a crash.
  std::vector<ProcessStacks> Crashes() const;

  // Whether this is a Python that would write into it.
  static bool IsHeldBy(const Descendant& process);
  // Whether a Python waits at a debugger's prompt, during which it locks a byte.
  bool ShowsPrompt() const;

 private:
  UniqueFd file_;
};

}  // namespace relight
