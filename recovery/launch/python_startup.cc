#include "recovery/launch/python_startup.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/strings/str_cat.h"

namespace relight {
namespace {

// Read once, since the link changes when the command is installed anew.
const std::string& Folder() {
  static const auto* const kFolder = [] {
    std::error_code ignored;
    const auto command = std::filesystem::read_symlink("/proc/self/exe", ignored);
    return new std::string(command.parent_path().parent_path() / "lib/python");
  }();
  return *kFolder;
}

}  // namespace

void AddPythonStartup(Launch& launch) {
  const std::string_view users = absl::NullSafeStringView(std::getenv("PYTHONPATH"));
  launch.environment["PYTHONPATH"] = absl::StrCat(Folder(), users.empty() ? "" : ":", users);
  launch.environment[kRanksVariable] = "";  // An outer command may have set it.
}

bool PythonStartupExists() { return access((Folder() + "/sitecustomize.py").c_str(), R_OK) == 0; }

}  // namespace relight
