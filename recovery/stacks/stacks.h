// The stacks of a process, read from what it wrote, and as text for people. They hold names of code
// and no values. Pure.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace relight {

struct Frame {
  std::string function;
  std::string file;  // Empty if it is not known.
  int line = 0;
  std::string module;  // Of a native frame, with the address in it.
  uint64_t address = 0;
};

struct ThreadStack {
  std::string id;
  bool crashed = false;
  std::vector<Frame> frames;  // The innermost first.
};

struct ProcessStacks {
  pid_t pid = 0;
  std::string name;
  std::optional<int> rank;
  std::optional<int64_t> step;
  std::string scope;  // That its GPU was in.
  // Each begins with the thread that crashed, or else with the main one.
  std::vector<ThreadStack> python;
  std::vector<ThreadStack> native;
  std::string
      kernel_waits;  // A line for each thread. All that is known of one that is stuck there.

  bool crashed() const;
};

inline constexpr std::string_view kPythonCrash = "Fatal Python error: ";

// Reads the last dump of Python's `faulthandler` in `text`, and the rank if that precedes it.
void ReadPythonStacks(std::string_view text, ProcessStacks& process);
// Reads what runtime/link/native_stacks.h describes.
void ReadNativeStacks(std::string_view text, ProcessStacks& process);

// "train.py:12 in step", or "Step() (train+0x1a2b)". Paths are given from `folder` on.
std::string FrameText(const Frame& frame, std::string_view folder = "");
std::string StacksText(const std::vector<ProcessStacks>& processes);

}  // namespace relight
