// An input that the shell gave the command as a descriptor: stdin, or the pipe behind <(...).
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/unique_fd.h"
#include "recovery/launch/file_version.h"
#include "recovery/loop/event_loop.h"
#include "recovery/process/launch.h"

namespace relight {

// The first launch reads the input itself, so that none of it is taken from other readers. A later
// one reads a file from where the first began, and a copy of a pipe that was complete at the start.
// Any other input cannot be given again once it has been read. For the loop's thread.
class InheritedInput {
 public:
  // Stdin, and each /dev/fd/N in `command`. Call it before the first launch.
  static std::vector<std::unique_ptr<InheritedInput>> AllOf(
      EventLoop& loop, const std::vector<std::string>& command);

  InheritedInput(EventLoop& loop, int fd);

  // kMismatched once some of it has been read that cannot be given again.
  absl::Status CheckUnspent();
  // A job for a FileThread, which gives the same if the input is a file that has changed.
  std::function<absl::Status()> FileCheck() const;
  // Has the launch read what the first did, unless the input is spent. `beside` is for a standby,
  // which must take nothing from the worker. Start the launch before the next call.
  absl::Status GiveAgain(Launch& launch, bool beside);

  // From now on, what is read from a terminal is not the program's settings.
  void LeaveTerminal();
  // The same, for when a shell has had the terminal meanwhile.
  void DistrustTerminal();

 private:
  std::string Name() const;
  void WatchForReads(EventLoop& loop);
  void NoticeReads();

  const int fd_;
  const bool is_terminal_;
  std::optional<FileVersion> file_;
  off_t start_ = 0;
  UniqueFd copy_;
  UniqueFd given_;
  UniqueFd reads_;
  EventLoop::Watch watch_;
  bool spent_ = false;
};

}  // namespace relight
