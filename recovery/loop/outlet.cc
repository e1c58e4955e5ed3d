#include "recovery/loop/outlet.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

namespace relight {
namespace {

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

}  // namespace

void Outlet::Write(std::string_view bytes) {
  if (bytes.empty()) return;
  mid_line_ = bytes.back() != '\n';
  if (queue_.size() < kDropBytes) queue_.append(bytes);
  if (!writing_) WriteQueue();
}

void Outlet::WriteQueue() {
  writing_ = !queue_.empty();
  if (!writing_) return;
  thread_.Call([fd = fd_, bytes = std::exchange(queue_, "")] { return WriteAll(fd, bytes); },
               [this](const absl::Status& /*ignored*/) { WriteQueue(); });
}

}  // namespace relight
