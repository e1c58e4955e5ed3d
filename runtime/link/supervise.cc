#include "runtime/link/supervise.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "proto/channel/channel.h"
#include "runtime/link/link.h"
#include "runtime/link/process_start.h"

namespace relight {
namespace {

std::string CommandBesideLibrary() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&CommandBesideLibrary), &library) == 0) return "";
  std::error_code ignored;
  return std::filesystem::canonical(library.dli_fname, ignored).parent_path().parent_path() /
         "bin/relight";
}

}  // namespace

absl::Status Supervise(int argc, char* const* argv) {
  if (argc < 1 || argv == nullptr) return MisuseError("Supervise needs main's arguments");
  if (const char* socket = std::getenv(kSocketVariable); socket != nullptr && *socket != '\0') {
    return Link::Get().status();
  }

  const bool is_mains = IsMains(argv);
  const auto words = is_mains ? OriginalArguments() : std::vector<std::string>(argv, argv + argc);
  std::error_code error;
  std::string program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return EnvironmentError("cannot find this program: /proc is not mounted");
  // Only by its own path does an interpreter find its virtual environment.
  if (words[0][0] == '/' && !is_mains && access(words[0].c_str(), X_OK) == 0) program = words[0];
  RETURN_IF_ERROR(ReturnToStart());
  std::vector<const char*> arguments = {"relight", "run", "--uses-library", "--exe"};
  arguments.insert(arguments.end(), {program.c_str(), "--"});
  for (const std::string& word : words) arguments.push_back(word.c_str());
  arguments.push_back(nullptr);

  const std::string command = CommandBesideLibrary();
  std::fflush(nullptr);
  execv(command.c_str(), const_cast<char* const*>(arguments.data()));
  const int beside_error = errno;
  execvp("relight", const_cast<char* const*>(arguments.data()));
  return EnvironmentError(
      absl::StrCat("cannot start the supervisor ", command, ": ", std::strerror(beside_error),
                   ". Keep bin/ beside the library's lib/, or put relight on PATH."));
}

}  // namespace relight
