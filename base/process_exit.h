// How a process ended.
#pragma once

#include <string>

namespace relight {

// The end of a tree's main process.
struct Exit {
  int code = 0;    // As in the shell: 128 plus the signal; 126 or 127 if it could not start.
  int signal = 0;  // What killed it, or 0.
  std::string start_error;  // "cannot run 'pyton': No such file or directory"

  // "exited with code 3", "was killed by SIGSEGV", "did not start: ..."
  std::string Describe() const;
};

// "SIGSEGV"
std::string SignalName(int signal);

bool IsStopSignal(int signal);

}  // namespace relight
