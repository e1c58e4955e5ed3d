// Runs a command under `relight run`, away from the user's own run directory, mirror and files.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cli/status/run_status.h"
#include "proto/options/options.h"
#include "recovery/loop/signals.h"
#include "recovery/process/helper.h"

namespace relight {

struct Trial {
  Exit exit;
  RunStatus status;         // Of its directory, afterwards.
  bool too_slow = false;    // It was ended for not reaching its first step in time.
  std::string output_tail;  // The end of its output, indented, under a heading; or empty.

  // Whether it ended as it was asked to, by finishing or stopping, with a checkpoint.
  bool completed() const;
};

// Runs one trial at a time, on the main thread. Takes this process's signals while it lives.
class Trials {
 public:
  static absl::StatusOr<std::unique_ptr<Trials>> Create(std::vector<std::string> command,
                                                        absl::Duration start_timeout);

  // What the command writes outside `dir` goes to `dir`-overlay.
  // Returns once the whole tree is gone. After a stop signal, an error.
  absl::StatusOr<Trial> Run(const std::string& dir, Settings flags);
  int stop_signal() const { return stop_signal_; }

 private:
  Trials() = default;
  HelperJob Job(const std::string& dir, Settings flags) const;

  std::vector<std::string> command_;
  absl::Duration start_timeout_;
  EventLoop loop_;
  std::unique_ptr<Signals> signals_;
  int stop_signal_ = 0;
};

}  // namespace relight
