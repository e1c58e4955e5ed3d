// Runs shell code in a scratch folder that holds two builds of a trainer, with relight on PATH.
#pragma once

#include <filesystem>
#include <string>

#include "tests/recovery/supervisor/fixture.h"

namespace relight::test {

class LaunchTest : public SupervisorTest {
 protected:
  LaunchTest() {
    const std::string program = ReadFile(Built("tests/recovery/launch/trainer"));
    WriteProgram("train", program + "1");
    WriteProgram("rebuilt", program + "7");
  }

  void WriteProgram(const std::string& name, const std::string& bytes) const {
    WriteFile(dir_ / name, bytes);
    std::filesystem::permissions(dir_ / name, std::filesystem::perms::owner_all);
  }

  static Environment Variables(Environment more) {
    const auto folder = [](const char* file) {
      return std::filesystem::path(Built(file)).parent_path().string();
    };
    more.insert({{"PATH", folder("bin/relight") + ":/usr/bin:/bin"},
                 {"LD_LIBRARY_PATH", folder("lib/librelight.so") + ":" +
                                         folder("tests/runtime/fake_gpu/libcuda.so.1")},
                 {"RELIGHT_INJECT", "segv@6"}});
    return more;
  }

  // The trainer crashes in step 6, unless `environment` says otherwise.
  Outcome Bash(const std::string& code, const Environment& environment = {}) const {
    return Execute({"/bin/bash", "-c", code}, Variables(environment));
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
    EXPECT_EQ(Last(pb::Event::kEnded).ended().step(), 6);
  }
};

}  // namespace relight::test
