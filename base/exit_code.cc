#include "base/exit_code.h"

#include "base/error.h"

namespace relight {

int ExitCodeFor(const absl::Status& error, int otherwise) {
  switch (ErrorKindOf(error)) {
    case ErrorKind::kMismatched:
    case ErrorKind::kNoGoodState:
      return kExitBadCheckpoint;
    case ErrorKind::kInUse:
    case ErrorKind::kMisuse:
      return kExitUsage;
    case ErrorKind::kEnvironment:
      return kExitEnvironment;
    case ErrorKind::kStorage:
      return kExitCouldNotSave;
    case ErrorKind::kStopped:
      return kExitStopped;
    case ErrorKind::kInterrupted:
      return kExitInterrupted;
    default:
      return otherwise;
  }
}

}  // namespace relight
