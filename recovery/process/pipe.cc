#include "recovery/process/pipe.h"

#include <fcntl.h>
#include <termios.h>

#include <cerrno>
#include <cstdlib>

namespace relight {
namespace {

constexpr size_t kLargestPipe = 1 << 20;  // The default of /proc/sys/fs/pipe-max-size.

}  // namespace

absl::StatusOr<Pipe> Pipe::Plain() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return Pipe{UniqueFd(ends[0]), UniqueFd(ends[1])};
}

std::optional<Pipe> Pipe::LikeTerminal(int terminal) {
  termios settings{};
  if (tcgetattr(terminal, &settings) != 0) return std::nullopt;
  settings.c_oflag &= ~OPOST;

  Pipe pipe;
  pipe.ours.reset(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK));
  char name[64];
  if (unlockpt(pipe.ours.get()) != 0 || ptsname_r(pipe.ours.get(), name, sizeof name) != 0) {
    return std::nullopt;
  }
  pipe.theirs.reset(open(name, O_RDWR | O_NOCTTY | O_CLOEXEC));
  if (tcsetattr(pipe.theirs.get(), TCSANOW, &settings) != 0) return std::nullopt;
  return pipe;
}

size_t Pipe::ReadSome(const std::function<void(std::string_view)>& take) const {
  char buffer[64 << 10];
  const ssize_t size = read(ours.get(), buffer, sizeof buffer);
  if (size <= 0) return 0;
  take(std::string_view(buffer, size));
  return size;
}

void Pipe::Drain(const std::function<void(std::string_view)>& take) const {
  for (size_t total = 0; total < kLargestPipe;) {
    const size_t size = ReadSome(take);
    if (size == 0) return;
    total += size;
  }
}

}  // namespace relight
