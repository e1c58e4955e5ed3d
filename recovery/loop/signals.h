// Signals as events of the loop: blocked and read from a descriptor, with no handlers.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "recovery/loop/event_loop.h"

namespace relight {

struct Signal {
  int number = 0;
  // The terminal sent it to its whole foreground group, so the command has it already.
  bool from_terminal = false;
};

// Create one before any ProcessTree, on the only thread that takes signals. While it exists it
// reaps every child of this process, adopted orphans too, and a write to a closed pipe or past the
// file size limit is an error instead of a signal.
class Signals {
 public:
  // Delivers SIGTERM, SIGUSR1, SIGUSR2, SIGHUP, SIGINT, SIGWINCH and SIGCONT. A SIGHUP that was
  // ignored, as by nohup, stays ignored.
  static absl::StatusOr<std::unique_ptr<Signals>> Create(EventLoop& loop,
                                                         std::function<void(Signal)> on_signal);

  // Drops what is pending and puts the mask and dispositions back.
  ~Signals();

  // What this process started with, and so what its commands must start with.
  struct Inherited {
    sigset_t mask;
    bool ignores_children;

    void Apply() const;
  };
  static Inherited inherited();

 private:
  Signals() = default;
  void ReadOne();

  UniqueFd fd_;
  EventLoop::Watch watch_;
  std::function<void(Signal)> on_signal_;
};

// Opens /dev/null as each of descriptors 0, 1 and 2 that is closed. Otherwise the next file to be
// opened would take the number, and with it the output.
void FillStandardDescriptors();

}  // namespace relight
