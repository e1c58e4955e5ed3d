// This process's stdout and stderr, written without ever blocking the loop.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "recovery/loop/file_thread.h"

namespace relight {

inline constexpr int kStdout = 0;
inline constexpr int kStderr = 1;

// Writes on a thread of its own, so neither a slow reader nor a stalled mount holds the loop up.
// It never sets O_NONBLOCK on `fd`, whose flags the shell shares. Call it from the loop's thread.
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

// What a slow reader has not taken is queued; what a closed one cannot take is dropped. For the
// loop's thread.
class Console {
 public:
  explicit Console(EventLoop& loop, int out_fd = 1, int error_fd = 2);

  // As relight::Say, but behind the output relayed so far, and on a fresh line even if the command
  // left a progress bar unfinished. A supervisor says everything through this.
  template <typename... Pieces>
  void Say(const Pieces&... pieces) {
    SayText(absl::StrCat(pieces...));
  }
  void SayText(std::string_view text);

  // Whether nothing is queued. Before exiting, run the loop until it holds.
  bool flushed() const;

  // The same object for both streams if they lead to the same place.
  Outlet& outlet(int stream) const { return *outlets_.at(stream); }

 private:
  std::array<std::shared_ptr<Outlet>, 2> outlets_;
};

}  // namespace relight
