// One attempt's output in a file of bounded size.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "recovery/loop/file_thread.h"

namespace relight {

// The file trails the output by a moment, so a flood or a slow mount costs few writes. It grows to
// at most the head and twice the tail, then loses its middle. A failed write is made good later.
// For the loop's thread; only `files` touches the disk.
class CappedLog {
 public:
  static constexpr size_t kHeadBytes = 512 << 10;
  static constexpr size_t kTailBytes = 1 << 20;

  CappedLog(EventLoop& loop, FileThread& files);
  ~CappedLog();

  // Keeps the output, from its first byte, in the next attempt-NNNN.log of `folder`. Logs are
  // numbered on across commands, and the oldest go. Call it at any time.
  void OpenIn(const std::string& folder);
  // The same, but a log that is open elsewhere keeps the output so far, and this gets the rest.
  void GoOnIn(const std::string& folder);
  bool is_open() const { return !folder_.empty(); }
  void Append(std::string_view bytes);
  void Flush();
  // Writes attempt-NNNN.stacks beside the open log, with which it goes. Gives its path. Runs the
  // loop, so it is not for a callback.
  absl::StatusOr<std::string> WriteStacks(std::string text);

  // Reads the disk.
  static std::string NewestIn(const std::string& folder);

 private:
  struct File;

  EventLoop& loop_;
  FileThread& files_;
  std::shared_ptr<File> file_;
  std::string folder_;
  EventLoop::Watch next_flush_;
};

}  // namespace relight
