// The process between a supervisor and a command.
//
// As a child subreaper it inherits every orphan below it, so no descendant can slip away. It lives
// in a session of its own, holds nothing but a socket to the supervisor, and kills the tree when
// the main process ends, when told to, and when that socket closes, however the supervisor died.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "recovery/process/launch.h"

namespace relight {

struct KeeperMessage {
  enum Kind : int32_t {
    // Orders.
    kSignalMain,  // With the signal.
    kSignalAll,   // Likewise.
    kKill,
    // Reports.
    kKeeping,      // With its own pid, if a preloader forked it; kStarted follows.
    kStarted,      // With the pid.
    kStartFailed,  // With errno; kExited follows.
    kExited,       // With the wait status.
    kGone,
  };

  // Never blocks, and ignores a closed socket.
  void Send(int socket) const;
  // For a readable socket. Nullopt once the other end has closed.
  static std::optional<KeeperMessage> Receive(int socket);

  Kind kind;
  int32_t value;
};

// Returns the keeper's pid, or -1 with errno set. The keeper is this executable, started anew: a
// fork alone could inherit a lock that another thread holds.
pid_t StartKeeper(const Launch& launch, int socket);

// Has the launch's preloader fork a keeper. See python/startup/_relight_startup/preload/fork.py.
// If that fails, `socket` is merely closed.
void AskForKeeper(const Launch& launch, int socket);

}  // namespace relight
