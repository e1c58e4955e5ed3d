#pragma once

namespace relight {

// While one lives, SIGTERM, SIGINT, SIGHUP, SIGUSR1 and SIGUSR2 only set the SharedProgress's
// stop_signal. A signal that was ignored stays so, and a forked child gets the trainer's handlers
// back.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  // False if the trainer has since put in a handler of its own.
  static bool AreStillOurs();
};

}  // namespace relight
