// A descriptor that was handed to this process, with a queue in front of it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "recovery/loop/file_thread.h"

namespace relight {

// Writes on a thread of its own, so neither a slow reader nor a stalled mount holds the loop up.
// It never sets O_NONBLOCK on `fd`, whose flags the shell shares.
class Outlet {
 public:
  Outlet(EventLoop& loop, int fd) : fd_(fd), thread_(loop, absl::InfiniteDuration()) {}

  void Write(std::string_view bytes);

  int fd() const { return fd_; }
  bool empty() const { return !writing_; }
  // A writer that can wait should.
  bool full() const { return queue_.size() >= kFullBytes; }
  bool mid_line() const { return mid_line_; }

 private:
  static constexpr size_t kFullBytes = 256 << 10;
  static constexpr size_t kDropBytes = 8 << 20;

  void WriteQueue();

  const int fd_;
  FileThread thread_;
  std::string queue_;
  bool writing_ = false;
  bool mid_line_ = false;
};

}  // namespace relight
