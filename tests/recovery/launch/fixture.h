// Runs shell code in a scratch folder that holds two builds of the trainer, with relight on PATH.
// They add up their gain, which is 1 or 7, in ten steps, and print only the sum.
#pragma once

#include <filesystem>
#include <string>

#include "tests/support/training.h"

namespace relight::test {

class LaunchTest : public SupervisorTest {
 protected:
  LaunchTest() {
    const std::string program = ReadFile(Built("tests/trainer/trainer"));
    WriteProgram("train", program + "1");
    WriteProgram("rebuilt", program + "7");
  }

  void WriteProgram(const std::string& name, const std::string& bytes) const {
    WriteFile(folder_ / name, bytes);
    std::filesystem::permissions(folder_ / name, std::filesystem::perms::owner_all);
  }

  // The trainer crashes in step 6, unless `environment` says otherwise.
  Outcome Bash(const std::string& code, Environment environment = {}) const {
    environment.insert({{"PATH", Built("bin") + ":/usr/bin:/bin"},
                        {"LD_LIBRARY_PATH", Built("lib") + ":" + Built("tests/runtime/fake_gpu")},
                        {"RELIGHT_INJECT", "segv@6"},
                        {"RELIGHT_SNAPSHOT_EVERY", "1"},
                        {"TRAINER_SUM", "1"},
                        {"TRAINER_QUIET", "1"},
                        {"TRAINER_STEPS", "10"}});
    return Execute({"/bin/bash", "-c", code}, environment);
  }

  void ExpectRestarted(const Outcome& outcome, const std::string& printed,
                       const std::string& run = "run") const {
    EXPECT_EXIT_CODE(outcome, 0);
    EXPECT_EQ(outcome.out, printed);
    EXPECT_EQ(Events(pb::Event::kFailed, run).size(), 1U);
  }

  void ExpectStoppedAtTheFault(const Outcome& outcome, const std::string& cause) const {
    EXPECT_EXIT_CODE(outcome, 65);
    EXPECT_EQ(outcome.out, "");
    EXPECT_CONTAINS(outcome.err, cause);
    EXPECT_EQ(LastEnd().step(), 6);
  }
};

}  // namespace relight::test
