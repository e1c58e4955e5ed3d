// What every part of a supervisor shares.
//
// A supervisor's code reads straight down and waits by running the loop. Callbacks only record
// what happened or start background work; they never wait.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/time/time.h"
#include "base/monotonic.h"
#include "recovery/loop/console.h"
#include "recovery/loop/event_loop.h"
#include "recovery/supervisor/stop_request.h"

namespace relight {

inline absl::Duration Since(int64_t monotonic_ns) {
  return absl::Nanoseconds(MonotonicNanos() - monotonic_ns);
}

struct Surroundings {
  // Runs the loop until `done` holds, `limit` has passed or the user insists on quitting.
  bool Await(const std::function<bool()>& done, absl::Duration limit = absl::InfiniteDuration()) {
    loop.RunUntil([&] { return done() || stop.at_once(); }, limit);
    return done();
  }

  EventLoop loop;
  Console console{loop};
  StopRequest stop{loop, console};
};

}  // namespace relight
