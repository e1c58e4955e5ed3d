// Puts the layer's paths into the system calls of the processes that this one traces.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <map>
#include <optional>

#include "recovery/overlay/layer.h"

namespace relight::overlay {

class Tracer {
 public:
  explicit Tracer(Layer& layer) : layer_(layer) {}

  // Returns when the last of them has ended.
  void Run();

 private:
  struct RewrittenCall {
    user_regs_struct original;  // The thread expects its arguments back.
    bool entered = false;
  };

  void OnStop(pid_t thread, int status);
  void RestoreArguments(pid_t thread);

  Layer& layer_;
  std::map<pid_t, RewrittenCall> rewritten_;
  // Whether a call stops once more as it begins, as it does under gVisor and before Linux 4.8.
  std::optional<bool> stops_at_entry_;
};

}  // namespace relight::overlay
