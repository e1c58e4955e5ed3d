// Runs a command so that it changes none of the user's files. It sees its own writes, but they go
// to a folder. This guards against accidents, not against a program that means harm.
//
// It uses ptrace and seccomp, which need no privilege. Mount namespaces would be simpler, but
// containers and many clusters forbid them.
#pragma once

#include <string>
#include <vector>

namespace relight {

struct Overlay {
  std::string folder;  // Takes the changes. A later command with the same folder sees them.
  std::vector<std::string> writable;  // Folders that are really written.
};

// Call it just before the exec. It holds for this process and all its descendants, which are killed
// if the tracing process dies. Where the system forbids it, says so and exits 78.
void EnterOverlay(const Overlay& overlay);

}  // namespace relight
