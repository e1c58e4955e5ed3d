#include "recovery/process/output_relay.h"

#include <sys/ioctl.h>

#include <cstring>
#include <optional>
#include <utility>

#include "base/monotonic.h"
#include "base/status_macros.h"

namespace relight {
namespace {

constexpr size_t kHeldBackBytes = 128 << 10;  // Of the start, and as much of the end.

absl::StatusOr<Pipe> PipeLike(const Outlet& outlet) {
  if (std::optional<Pipe> terminal = Pipe::LikeTerminal(outlet.fd())) return *std::move(terminal);
  return Pipe::Plain();
}

}  // namespace

absl::StatusOr<std::unique_ptr<OutputRelay>> OutputRelay::Create(EventLoop& loop, Console& console,
                                                                 Launch& launch, Tap tap,
                                                                 bool held_back) {
  std::unique_ptr<OutputRelay> relay(new OutputRelay(loop, console, std::move(tap)));
  const int first = &console.outlet(kStdout) == &console.outlet(kStderr) ? kStderr : kStdout;
  for (int index = first; index <= kStderr; ++index) {
    Stream& stream = relay->streams_[index];
    ASSIGN_OR_RETURN(stream.pipe, PipeLike(console.outlet(index)));
    if (held_back) stream.held = std::make_unique<HeadAndTail>(kHeldBackBytes, kHeldBackBytes);
    relay->Listen(index);
  }
  relay->FollowWindowSize();
  launch.descriptors[STDOUT_FILENO] = relay->streams_[first].pipe.theirs.get();
  launch.descriptors[STDERR_FILENO] = relay->streams_[kStderr].pipe.theirs.get();
  return relay;
}

void OutputRelay::Release() {
  last_output_ns_ = MonotonicNanos();
  for (int index : {kStdout, kStderr}) {
    if (const auto held = std::move(streams_[index].held)) {
      console_.outlet(index).Write(held->Text());
    }
  }
}

bool OutputRelay::FollowWindowSize() {
  bool changed = false;
  for (int index : {kStdout, kStderr}) {
    const int pty = streams_[index].pipe.ours.get();
    winsize wanted{};
    winsize present{};
    if (ioctl(pty, TIOCGWINSZ, &present) == 0 &&
        ioctl(console_.outlet(index).fd(), TIOCGWINSZ, &wanted) == 0 &&
        std::memcmp(&wanted, &present, sizeof wanted) != 0) {
      changed |= ioctl(pty, TIOCSWINSZ, &wanted) == 0;
    }
  }
  return changed;
}

void OutputRelay::Drain() {
  for (int index : {kStdout, kStderr}) {
    streams_[index].pipe.Drain([&](std::string_view bytes) { Take(index, bytes); });
  }
}

int64_t OutputRelay::last_output_ns() const {
  const bool stalled = streams_[kStdout].stalled || streams_[kStderr].stalled;
  return stalled ? MonotonicNanos() : last_output_ns_;
}

void OutputRelay::Listen(int index) {
  Stream& stream = streams_[index];
  stream.stalled = false;
  stream.watch = loop_.OnReadable(stream.pipe.ours.get(), [this, index, &stream] {
    const Outlet& outlet = console_.outlet(index);
    stream.stalled = stream.held == nullptr && outlet.full();
    if (!stream.stalled) {
      stream.pipe.ReadSome([&](std::string_view bytes) { Take(index, bytes); });
      return;
    }
    stream.watch = loop_.When([&outlet] { return !outlet.full(); },
                              [this, index] {
                                last_output_ns_ = MonotonicNanos();
                                Listen(index);
                              });
  });
}

void OutputRelay::Take(int index, std::string_view bytes) {
  last_output_ns_ = MonotonicNanos();
  if (streams_[index].held != nullptr) {
    streams_[index].held->Append(bytes);
  } else {
    console_.outlet(index).Write(bytes);
  }
  if (tap_) tap_(index, bytes);
}

}  // namespace relight
