// The harness of the process tests: runs commands in a scratch folder, and reads what became of
// the run in it. Assert on the journal and on exit codes, unless the wording is the point.
#pragma once

#include <csignal>
#include <cstdint>
#include <string>
#include <vector>

#include "proto/journal/journal.pb.h"
#include "tests/support/child.h"
#include "tests/support/testing.h"

#define EXPECT_EXIT_CODE(outcome, code) EXPECT_TRUE(::relight::test::ExitedWith(outcome, code))

namespace relight::test {

using Words = std::vector<std::string>;
using Steps = std::vector<int64_t>;
using Failed = pb::Event::Failed;

Words With(Words words, const Words& more);
::testing::AssertionResult ExitedWith(const Outcome& outcome, int code);
// By rank, the last VALUE of the lines "[rank R] ... `what` VALUE".
Words Printed(const std::string& out, const std::string& what);
// The steps in a run directory or a mirror, rising; and in all that it has set aside.
Steps CheckpointsIn(const std::string& root);
Steps SetAsideIn(const std::string& root);
void FlipLastBit(const std::string& path);

struct Trained : Outcome {
  std::string digest;  // Those of all its ranks. Empty if it printed none.
};

// How a command begins. "{}" stands for the scratch folder.
struct Program {
  Words words;
  Environment variables = {};
  size_t ranks = 1;
};
// tests/trainer, which supervises itself and finds the stand-in driver.
Program TestTrainer();
// The same program after `relight run --` and a launcher's words.
Program UnderRelight(Program program, size_t ranks = 1, const Words& launcher = {});

// One scratch folder, in which commands run, with the run directory "run". If the test has failed
// by its end, it prints what the commands wrote, and the journal.
//
// Arguments have spaces between them. Under `relight run`, those that begin with "--" are its own.
class Training {
 public:
  explicit Training(std::string arguments = "", Program program = TestTrainer())
      : arguments_(std::move(arguments)), program_(std::move(program)) {}
  ~Training();

  Words Command(const std::string& more = "") const;
  Child Start(const std::string& more = "", const Environment& environment = {}) const;
  Trained Run(const std::string& more = "", const Environment& environment = {}) const;
  // Any command, without the program's variables.
  Trained Execute(const Words& command, const Environment& environment = {}) const;

  // The digest of the same program in a new folder, where nothing goes wrong. It is remembered.
  std::string Undisturbed(const std::string& more = "") const;
  // Whether `outcome` is a success with that digest.
  ::testing::AssertionResult HasUndisturbedBits(const Outcome& outcome,
                                                const std::string& more = "") const;

  std::string dir() const { return folder_ / "run"; }
  std::string Beside(const std::string& name) const { return folder_ / name; }
  std::string CheckpointFile(int64_t step, const std::string& name = "rank-0.safetensors") const;
  Steps Checkpoints() const { return CheckpointsIn(dir()); }
  // Whether the test trainer has planted the fault of this name.
  bool Planted(const std::string& fault, int rank = 0) const;

  // From the journal in the folder `run`, over all commands.
  std::vector<pb::Event> Events(pb::Event::BodyCase body, const std::string& run = "run") const;
  Words Faults(const std::string& run = "run") const;    // "crash@20", or "crash@20:3" for rank 3.
  Words Restores(const std::string& run = "run") const;  // "host@18". A cold start is none.
  std::vector<Failed::Answer> Answers() const;
  size_t Attempts() const { return Events(pb::Event::kLaunched).size(); }
  size_t Takeovers() const;  // By a standby.
  // These throw if there is none.
  pb::Event Last(pb::Event::BodyCase body) const;
  pb::Fault LastFault() const { return Last(pb::Event::kFailed).failed().fault(); }
  pb::Event::Restored LastRestore() const { return Last(pb::Event::kRestored).restored(); }
  pb::Event::Ended LastEnd() const { return Last(pb::Event::kEnded).ended(); }

 protected:
  ScratchDir folder_;

 private:
  Environment Variables(Environment more) const;

  std::string arguments_;
  Program program_;
  mutable std::string transcript_;
};

class SupervisorTest : public ::testing::Test, public Training {
 protected:
  using Training::Run;
  using Training::Training;

  static Words Relight(const Words& flags, const Words& command) {
    return With(With({Built("bin/relight"), "run", "--dir", "run"}, flags), With({"--"}, command));
  }
  // The script finds its resume arguments in $1 and on.
  static Words Shell(const std::string& script) { return {"sh", "-c", script, "script"}; }
  Outcome RunScript(const Words& flags, const std::string& script,
                    const Environment& environment = {}) const {
    return Execute(Relight(flags, Shell(script)), environment);
  }
  // Whether the process whose id is in this file has ended.
  bool HasEnded(const std::string& pid_file) const {
    return kill(std::stoi(ReadFile(folder_ / pid_file)), 0) != 0;
  }
};

}  // namespace relight::test
