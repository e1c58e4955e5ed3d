// Runs `relight run` in a scratch folder, and reads its journal.
#pragma once

#include <csignal>
#include <string>
#include <vector>

#include "recovery/journal/journal.h"
#include "tests/support/child.h"
#include "tests/support/testing.h"

namespace relight::test {

using Words = std::vector<std::string>;
using Failed = pb::Event::Failed;

class SupervisorTest : public ::testing::Test {
 protected:
  // With the run directory "run".
  static Words Relight(const Words& flags, const Words& command) {
    Words words = {Built("bin/relight"), "run", "--dir", "run"};
    words.insert(words.end(), flags.begin(), flags.end());
    words.emplace_back("--");
    words.insert(words.end(), command.begin(), command.end());
    return words;
  }
  // The script finds its resume arguments in $1 and on.
  static Words Shell(const std::string& script) { return {"sh", "-c", script, "script"}; }

  Outcome Execute(const Words& command, const Environment& environment = {}) const {
    return RunCommand(command, environment, dir_.path());
  }
  Outcome RunScript(const Words& flags, const std::string& script,
                    const Environment& environment = {}) const {
    return Execute(Relight(flags, Shell(script)), environment);
  }

  std::vector<pb::Event> Events(pb::Event::BodyCase body, const std::string& run = "run") const {
    std::vector<pb::Event> events;
    ReadJournal(dir_ / run, [&](const pb::Event& event) {
      if (event.body_case() == body) events.push_back(event);
    }).IgnoreError();
    return events;
  }
  size_t Attempts() const { return Events(pb::Event::kLaunched).size(); }
  pb::Event Last(pb::Event::BodyCase body) const {
    const std::vector<pb::Event> events = Events(body);
    return events.at(events.size() - 1);
  }
  std::vector<Failed::Answer> Answers() const {
    std::vector<Failed::Answer> answers;
    for (const pb::Event& event : Events(pb::Event::kFailed))
      answers.push_back(event.failed().answer());
    return answers;
  }

  // Whether the process whose id is in this file has ended.
  bool HasEnded(const std::string& pid_file) const {
    return kill(std::stoi(ReadFile(dir_ / pid_file)), 0) != 0;
  }

  ScratchDir dir_;
};

inline ::testing::AssertionResult ExitedWith(const Outcome& outcome, int code) {
  if (outcome.exit_code == code) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << "exit code " << outcome.exit_code << ", not " << code << "\n"
         << outcome.err;
}

#define EXPECT_EXIT_CODE(outcome, code) EXPECT_TRUE(ExitedWith(outcome, code))

}  // namespace relight::test
