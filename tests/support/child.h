// Real processes for tests.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/files.h"

namespace relight::test {

using Environment = std::map<std::string, std::string>;

struct Outcome {
  int exit_code = -1;  // 128 plus the number, if a signal ended it.
  std::string out;
  std::string err;
};

inline std::ostream& operator<<(std::ostream& out, const Outcome& outcome) {
  return out << "exit " << outcome.exit_code << "\n" << outcome.out << outcome.err;
}

// A command in a session of its own, with its output captured and no input. The destructor kills
// its process group.
class Child {
 public:
  // `environment` is added to the test's own. An empty `directory` is the test's.
  explicit Child(const std::vector<std::string>& command, const Environment& environment = {},
                 const std::string& directory = "");
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  bool Ended();
  void Signal(int number) const;
  void SignalGroup(int number) const;

  // What it has written so far.
  std::string out() const { return ReadFile(files_ / "out"); }
  std::string err() const { return ReadFile(files_ / "err"); }

  // Whether `text` appears on either stream before the command ends.
  bool WaitForOutput(std::string_view text);
  // Throws if the command hangs.
  Outcome Wait();

 private:
  ScratchDir files_;
  pid_t pid_ = -1;
  std::optional<int> exit_code_;
};

inline Outcome RunCommand(const std::vector<std::string>& command,
                          const Environment& environment = {}, const std::string& directory = "") {
  return Child(command, environment, directory).Wait();
}

}  // namespace relight::test
