// This process's stdout and stderr, written without ever blocking the loop.
#pragma once

#include <array>
#include <memory>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "recovery/loop/event_loop.h"

namespace relight {

inline constexpr int kStdout = 0;
inline constexpr int kStderr = 1;

class Outlet;

// What a slow reader has not taken is queued; what a closed one cannot take is dropped.
class Console {
 public:
  explicit Console(EventLoop& loop, int out_fd = 1, int error_fd = 2);
  ~Console();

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
