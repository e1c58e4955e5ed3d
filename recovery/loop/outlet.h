// A descriptor that was handed to this process, with a queue in front of it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/unique_fd.h"
#include "recovery/loop/event_loop.h"

namespace relight {

// Never waits for a reader, and never sets O_NONBLOCK on `fd`, whose flags the shell shares.
class Outlet {
 public:
  Outlet(EventLoop& loop, int fd);

  void Write(std::string_view bytes);
  // Writes what the reader has room for. The loop does so too.
  void Flush();

  int fd() const { return fd_; }
  bool empty() const { return queue_.empty(); }
  // A writer that can wait should.
  bool full() const { return queue_.size() >= kFullBytes; }
  bool mid_line() const { return mid_line_; }

 private:
  static constexpr size_t kFullBytes = 256 << 10;
  static constexpr size_t kDropBytes = 8 << 20;

  enum class Method { kWrite, kSend, kPollFirst };

  // Returns how many bytes are dealt with: written, or lost to an error.
  size_t Deliver(std::string_view bytes) const;
  ssize_t WriteOnce(std::string_view bytes) const;

  EventLoop& loop_;
  int fd_;
  UniqueFd reopened_;
  Method method_ = Method::kWrite;
  std::string queue_;
  bool mid_line_ = false;
  EventLoop::Watch room_;
};

}  // namespace relight
