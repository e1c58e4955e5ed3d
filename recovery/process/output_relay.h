// Carries one launch's stdout and stderr to the console, unchanged and live.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "recovery/loop/console.h"
#include "recovery/loop/event_loop.h"
#include "recovery/process/head_and_tail.h"
#include "recovery/process/launch.h"
#include "recovery/process/pipe.h"

namespace relight {

// The command gets a pseudo-terminal where the console has a terminal, and a pipe elsewhere. Where
// stdout and stderr lead to the same place they share one, which keeps their order exact, and all
// of it counts as kStderr. A blocked reader holds the command up, as it would without Relight.
// For the loop's thread.
class OutputRelay {
 public:
  // Sees every byte as it arrives, held back or not. Must not destroy the relay.
  using Tap = std::function<void(int stream, std::string_view bytes)>;

  // Sets descriptors 1 and 2 of `launch`. With `held_back`, for a standby, nothing is shown until
  // Release. The console must outlive the relay.
  static absl::StatusOr<std::unique_ptr<OutputRelay>> Create(EventLoop& loop, Console& console,
                                                             Launch& launch, Tap tap,
                                                             bool held_back = false);

  // Shows what was held back (its start and end, if it was long), and all that follows.
  void Release();

  // Call on SIGWINCH and SIGCONT. If it returns true the size changed: send the tree SIGWINCH.
  bool FollowWindowSize();

  // Takes in all that the command has written so far, without blocking. Call
  // it before judging the output, and when the tree is gone.
  void Drain();

  // MonotonicNanos of the last output, or of Create or Release if later. It is the present while a
  // blocked reader holds the command up, which is no hang.
  int64_t last_output_ns() const;

 private:
  struct Stream {
    Pipe pipe;  // Unused for stdout where both streams share one.
    std::unique_ptr<HeadAndTail> held;
    EventLoop::Watch watch;
    bool stalled = false;
  };

  OutputRelay(EventLoop& loop, Console& console, Tap tap)
      : loop_(loop), console_(console), tap_(std::move(tap)), last_output_ns_(MonotonicNanos()) {}
  void Listen(int index);
  void Take(int index, std::string_view bytes);

  EventLoop& loop_;
  Console& console_;
  Tap tap_;
  std::array<Stream, 2> streams_;
  int64_t last_output_ns_;
};

}  // namespace relight
