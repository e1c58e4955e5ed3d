#include "recovery/loop/outlet.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "absl/strings/str_cat.h"

namespace relight {

Outlet::Outlet(EventLoop& loop, int fd) : loop_(loop), fd_(fd) {
  struct stat file{};
  if (fstat(fd, &file) != 0) {
    fd_ = -1;  // The number may soon mean something else.
  } else if (S_ISSOCK(file.st_mode)) {
    method_ = Method::kSend;
  } else if (S_ISFIFO(file.st_mode) || isatty(fd) != 0) {
    // Opening it anew gives flags of our own; but of a pty's master it would make a new pty.
    if (unsigned number = 0; ioctl(fd, TIOCGPTN, &number) != 0) {
      reopened_.reset(open(absl::StrCat("/proc/self/fd/", fd).c_str(),
                           O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    }
    if (reopened_.valid()) {
      fd_ = reopened_.get();
    } else {
      method_ = Method::kPollFirst;
    }
  }
}

void Outlet::Write(std::string_view bytes) {
  if (bytes.empty()) return;
  mid_line_ = bytes.back() != '\n';
  if (queue_.empty()) bytes.remove_prefix(Deliver(bytes));
  if (bytes.empty() || queue_.size() >= kDropBytes) return;
  queue_.append(bytes);
  if (!room_.active()) room_ = loop_.OnWritable(fd_, [this] { Flush(); });
}

void Outlet::Flush() {
  queue_.erase(0, Deliver(queue_));
  if (queue_.empty()) room_ = {};
}

size_t Outlet::Deliver(std::string_view bytes) const {
  size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t written = WriteOnce(bytes.substr(done));
    if (written < 0 && errno != EAGAIN && errno != EINTR) return bytes.size();
    if (written <= 0) break;
    done += written;
  }
  return done;
}

ssize_t Outlet::WriteOnce(std::string_view bytes) const {
  if (method_ == Method::kSend) {
    return send(fd_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  }
  if (method_ == Method::kPollFirst) {
    pollfd room{fd_, POLLOUT, 0};
    if (poll(&room, 1, 0) <= 0) return 0;
    bytes = bytes.substr(0, PIPE_BUF);  // What a pipe that polls as writable takes at once.
  }
  return write(fd_, bytes.data(), bytes.size());
}

}  // namespace relight
