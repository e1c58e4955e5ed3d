#include "recovery/launch/python_startup.h"

#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/strings/str_cat.h"

namespace relight {

void AddPythonStartup(Launch& launch) {
  // Read once, since the link changes when the command is installed anew.
  static const auto* const folder = [] {
    std::error_code ignored;
    const auto command = std::filesystem::read_symlink("/proc/self/exe", ignored);
    return new std::string(command.parent_path().parent_path() / "lib/python");
  }();
  const std::string_view users = absl::NullSafeStringView(std::getenv("PYTHONPATH"));
  launch.environment["PYTHONPATH"] = absl::StrCat(*folder, users.empty() ? "" : ":", users);
}

}  // namespace relight
