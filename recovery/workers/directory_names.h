// A command has one run directory, though a program that names it after the time asks for another
// in each attempt. This tells such a restart from a second training.
#pragma once

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "recovery/workers/worker.h"

namespace relight {

// For the loop's thread.
class DirectoryNames {
 public:
  // Whether `dir` stands for the directory that an earlier launch opened. An error if `worker`
  // would get the state of another training.
  absl::StatusOr<bool> IsOpenAlready(Worker& worker, const std::string& dir) const;
  void NoteOpened(Worker& worker, const std::string& dir);
  void NoteFinished() { finished_ = true; }

 private:
  std::string first_;
  std::set<std::string> all_;
  bool finished_ = false;
};

}  // namespace relight
