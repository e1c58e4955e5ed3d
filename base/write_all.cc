#include "base/write_all.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>

namespace relight {

absl::Status WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    if (const ssize_t written = write(fd, bytes.data(), bytes.size()); written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN || errno == EINTR) {
      pollfd room{fd, POLLOUT, 0};
      poll(&room, 1, -1);
    } else {
      return absl::ErrnoToStatus(errno, "write");
    }
  }
  return absl::OkStatus();
}

}  // namespace relight
