// Runs the test trainer under its real supervisor, and reads what became of it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/journal/journal.pb.h"
#include "tests/support/child.h"
#include "tests/support/testing.h"

namespace relight::test {

struct Trained : Outcome {
  std::string digest;  // Empty if it printed none.
};

std::ostream& operator<<(std::ostream& out, const Trained& trained);

// The steps in a run directory or a mirror, rising.
std::vector<int64_t> CheckpointsIn(const std::string& root);
// The same for all that it has set aside.
std::vector<int64_t> SetAsideIn(const std::string& root);

// One run directory. `arguments` are the trainer's, with spaces between them.
class Training {
 public:
  explicit Training(std::string arguments = "") : arguments_(std::move(arguments)) {}

  std::vector<std::string> Command(const std::string& more = "") const;
  static Environment Variables(Environment more = {});
  Trained Run(const std::string& more = "", const Environment& environment = {}) const;
  // The digest of the same trainer in a new directory, where nothing goes wrong.
  std::string Undisturbed(const std::string& more = "") const;

  std::string dir() const { return scratch_ / "run"; }
  std::string Beside(const std::string& name) const { return scratch_ / name; }
  std::string CheckpointFile(int64_t step) const;
  std::vector<int64_t> Checkpoints() const { return CheckpointsIn(dir()); }

  std::vector<pb::Fault> Faults() const;
  std::vector<pb::Event::Restored> Restores() const;

 private:
  ScratchDir scratch_;
  std::string arguments_;
};

void FlipLastBit(const std::string& path);

}  // namespace relight::test
