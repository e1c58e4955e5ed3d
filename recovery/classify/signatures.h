// What failing programs print.
#pragma once

#include <string_view>

#include "absl/types/span.h"
#include "proto/fault.pb.h"
#include "re2/re2.h"

namespace relight::classify {

// How close a line is to the root cause. The highest rank wins, and within a rank the first line.
enum class Rank {
  kSuspect,   // Healthy runs print it too. It can only be the reason for a vague failure.
  kMention,   // Likewise, but as a log's last words it is a failure.
  kExit,      // Something failed: a launcher's report, or the head of a traceback.
  kAbort,     // How a process ends after most other failures.
  kLostPeer,  // What the other ranks see when one fails.
  kFailure,   // An exception, a signal or a timeout.
  kSymptom,   // A library's status, which names no cause.
  kResource,  // Memory or storage ran out.
  kFatal,     // The context died, or could never have worked.
  kAssert,    // Explains a dead context.
  kHardware,  // Explains anything.
  kReported,  // A supervisor's verdict, which rests on more than the log.
};

struct Signature {
  pb::FailureKind kind;  // NO_FAILURE: the line means nothing.
  Rank rank;
  // ^ also matches behind the line's timestamps and rank prefixes.
  std::string_view pattern;
  std::string_view advice = {};  // Empty where the kind's own will do.
  bool passing = false;          // It may be gone in a moment: a network's error, or a busy GPU.
};

inline constexpr std::string_view kSharedMemoryAdvice =
    "Shared memory ran out. Enlarge /dev/shm (docker run --shm-size or --ipc=host), or use fewer "
    "loader workers.";

inline constexpr std::string_view kLocalTimeoutAdvice =
    "A process or thread of the program did not answer in time. Run its work in the main process "
    "to see any error, or raise the program's timeout.";

// Patterns match bytes and ignore case.
RE2::Options PatternOptions();

// A line takes the first that matches, so exceptions to a signature stand before it.
absl::Span<const Signature> Signatures();

}  // namespace relight::classify
