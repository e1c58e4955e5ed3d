// The kinds of error that code branches on. They also pass between processes, by number.
#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace relight {

enum class ErrorKind {
  kNone,
  // Of one copy of the state, or of one try. Any plain absl::Status is one of these two.
  kDamaged,      // DataLoss or NotFound: the bytes are wrong or gone.
  kUnavailable,  // All others: they cannot be had now, and may be good.
  // Of the command as a whole.
  kMismatched,   // What is stored, or what was started, does not fit this command.
  kNoGoodState,  // There should be state to go on from, and none can be used.
  kInUse,        // Another run has the directory.
  kMisuse,       // A wrong option or call.
  kEnvironment,  // The machine lacks something, such as a driver or a mount.
  kStorage,      // State could not be saved or reached, and nothing else can serve.
  kStopped,      // As was asked.
  kInterrupted,  // By Ctrl-C.
};

ErrorKind ErrorKindOf(const absl::Status& status);

// For a `kind` that came from another process, any number will do. It never gives OK.
absl::Status MakeError(ErrorKind kind, std::string_view message);
absl::Status MismatchError(std::string_view message);
absl::Status NoGoodStateError(std::string_view message);
absl::Status MisuseError(std::string_view message);
absl::Status EnvironmentError(std::string_view message);
absl::Status StorageError(std::string_view message);

inline bool IsDamage(const absl::Status& status) {
  return ErrorKindOf(status) == ErrorKind::kDamaged;
}

// Whether it is an error that another copy, or another try, might not meet.
bool ConcernsOneCopy(const absl::Status& status);

// For when there is no other copy: such an error becomes one of `kind`, with `context` before its
// message. Anything else is returned as it is.
absl::Status Escalate(absl::Status status, ErrorKind kind, std::string_view context = "");

}  // namespace relight
