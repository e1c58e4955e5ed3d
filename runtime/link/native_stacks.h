// Writes this process's native stacks for the supervisor: of the thread that crashes, and of all
// threads on request. They go to the file of proto/progress/stack_file.h, never to the output.
//
//   Thread ID [crashed]
//     MODULE<tab>ADDRESS IN IT<tab>FUNCTION
#pragma once

#include <csignal>

namespace relight {

// Once, on the training thread. A signal that the program, a sanitizer or a virtual machine handles
// is left alone.
void InstallStackWriters();

// Whether the process dies of a signal with this action, at most after writing its stacks. A
// handler that ends by passing the signal on to it changes nothing for the program.
bool IsFatal(const struct sigaction& action);

}  // namespace relight
