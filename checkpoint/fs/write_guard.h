// Stops the writes of a process whose run has been taken from it.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace relight {

// While one lives and something exists at its `path`, the real file system creates, renames and
// removes nothing for this process. It looks before each call, since a machine can be paused
// anywhere, for any time. Thread-safe.
class WriteGuard {
 public:
  explicit WriteGuard(std::string path);
  ~WriteGuard();
  WriteGuard(const WriteGuard&) = delete;
  WriteGuard& operator=(const WriteGuard&) = delete;

  // kInUse if any guard of this process forbids writing.
  static absl::Status CheckAll();

 private:
  std::string path_;
};

}  // namespace relight
