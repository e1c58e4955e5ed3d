#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

#include "recovery/scripts/find.h"
#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace relight::test {

using Strings = std::vector<std::string>;

// Works in an empty folder, as a script with a relative glob does.
class ScriptTest : public ::testing::Test {
 protected:
  ScriptTest() { NewMachine(); }
  ~ScriptTest() override { std::filesystem::current_path(origin_); }

  void NewMachine() {
    const std::string home = dir_ / ("machine-" + std::to_string(++machines_));
    std::filesystem::create_directory(home);
    std::filesystem::current_path(home);
  }

  // Writes a file at `minute` of a run that began a day ago.
  void Save(const std::string& path, int minute, const std::string& bytes = "weights") {
    WriteFile("./" + path, bytes);
    std::filesystem::last_write_time(path, start_ + std::chrono::minutes(minute));
  }

  static Strings Found(const std::string& glob) {
    Strings paths;
    for (const ScriptCheckpoint& one : FindScriptCheckpoints(glob)) paths.push_back(one.path);
    return paths;
  }

  ScratchDir dir_;

 private:
  std::filesystem::path origin_ = std::filesystem::current_path();
  std::filesystem::file_time_type start_ =
      std::filesystem::file_time_type::clock::now() - std::chrono::hours(24);
  int machines_ = 0;
};

}  // namespace relight::test
