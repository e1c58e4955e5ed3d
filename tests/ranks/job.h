// Runs a job of several ranks under its real supervisor, and reads what became of it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/support/child.h"
#include "tests/support/testing.h"

namespace relight::test {

using Words = std::vector<std::string>;
using Steps = std::vector<int64_t>;

std::ostream& operator<<(std::ostream& out, const Outcome& outcome);

// By rank, the last VALUE of the lines "rank R `what` VALUE".
Words Printed(const std::string& out, const std::string& what);

bool HasMpi();

// One run directory. Of the `arguments`, which have spaces between them, those that begin with
// "--" are for `relight run`, and the rest are the trainer's.
class Job {
 public:
  enum Program { kOverSockets, kOverMpi, kCpuExample, kNcclExample };

  explicit Job(std::string arguments = "", Program program = kOverSockets, int ranks = 4)
      : arguments_(std::move(arguments)), program_(program), ranks_(ranks) {}

  void Resize(int ranks) { ranks_ = ranks; }
  Words Command(const std::string& more = "") const;
  Environment Variables() const;
  Child Start(const std::string& more = "") const { return Child(Command(more), Variables()); }
  Outcome Run(const std::string& more = "") const { return Start(more).Wait(); }

  // Each rank's digest in a new directory, where nothing goes wrong.
  Words Undisturbed(const std::string& more = "") const;
  ::testing::AssertionResult HasUndisturbedBits(const Outcome& outcome,
                                                const std::string& more = "") const;

  std::string dir() const { return scratch_ / "run"; }
  std::string Beside(const std::string& name) const { return scratch_ / name; }
  std::string File(int64_t step, const std::string& name) const;
  Steps Checkpoints() const;
  bool Happened(const std::string& mishap, int rank) const;

  // From a machine's journal: "crash@20:3" for a step and a rank, "host@18", and "restart".
  Words Faults(int machine = 0) const;
  Words Restores(int machine = 0) const;
  Words Answers() const;

 private:
  ScratchDir scratch_;
  std::string arguments_;
  Program program_;
  int ranks_;
};

void FlipLastBit(const std::string& path);

}  // namespace relight::test
