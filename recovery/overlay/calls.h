// The system calls of x86-64 Linux that name a file, and what each does with it.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "recovery/overlay/layer.h"

namespace relight::overlay {

// These fail as on an older kernel, since they could write unseen: io_uring_setup, openat2, and all
// that are newer than the table.
inline constexpr std::array<int, 2> kWithheldCalls = {425, 437};
inline constexpr int kLastKnownCall = 451;

// One file that a call names. The numbers are those of its arguments.
struct FileArgument {
  static constexpr int kNone = -1;
  enum Form {
    kFollowed,     // A path whose last link is followed, unless the flags say otherwise.
    kNotFollowed,  // The reverse.
    kOpened,       // A path whose use the flags of open(2) decide.
    kSocket,       // A sockaddr, with its length in the next argument.
  };

  int descriptor;  // Of the folder where a relative path starts or, with no path, of the file.
  int path;
  Use use;
  Form form = kFollowed;
  int flags = kNone;
};

// By the call's number.
const std::map<int, std::vector<FileArgument>>& Calls();

}  // namespace relight::overlay
