// Keeps a command's restarts to the code that was started. Its own executable is held open, and
// runs again whatever became of its name. All other code can only be compared.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/unique_fd.h"
#include "recovery/launch/file_version.h"

namespace relight {

// Errors have kind kMismatched, and name the file. Any call may block on a file. One thread at a
// time.
class StartedCode {
 public:
  // The first word of `command` leads to the executable.
  StartedCode(const std::vector<std::string>& command, const std::string& working_dir);

  // For a file that the next launch would read again. Only its first mention counts.
  void NoteFile(const std::string& path);
  // Notes the programs and scripts that wrappers have started in the tree of `main`.
  void NoteTree(pid_t main);

  absl::Status CheckFiles() const;
  // Compares its executable and libraries with those that earlier processes had.
  absl::Status CheckProcess(pid_t pid);

  // What to run in place of the command's executable. Nullopt while that is as it was.
  std::optional<std::string> Substitute() const;

 private:
  using Versions = std::map<std::string, FileVersion>;

  // Notes the file at `path` as `name` the first time, and compares it from then on.
  static absl::Status NoteOrCompare(Versions& known, const std::string& name,
                                    const std::string& path, int64_t most_read);
  std::string HeldPath() const;

  std::string program_;
  std::string real_program_;  // With links resolved.
  UniqueFd held_;
  std::optional<FileVersion> held_version_;
  Versions files_;
  Versions loaded_;
};

}  // namespace relight
