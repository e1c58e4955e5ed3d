#include "runtime/link/supervise.h"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <stdio_ext.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "proto/channel/channel.h"
#include "runtime/link/in_place.h"
#include "runtime/link/link.h"

namespace relight {
namespace {

// How this process was started, which its own code may have changed before it calls Supervise.
struct Start {
  char* const* argv;
  std::vector<std::string> arguments;
  off_t input_offset;  // Negative unless stdin is a file.
};
Start* start = nullptr;

// glibc passes main's arguments to a library's initializers.
[[gnu::constructor]] void NoteStart(int argc, char** argv) {
  start = new Start{argv, {}, lseek(STDIN_FILENO, 0, SEEK_CUR)};
  for (int i = 0; i < argc && argv[i] != nullptr; ++i) start->arguments.emplace_back(argv[i]);
}

std::vector<std::string> OpenMpLibraries() {
  std::vector<std::string> paths;
  const auto add = [](dl_phdr_info* library, size_t, void* found) {
    const std::string_view path = library->dlpi_name;
    for (const char* name : {"/libgomp", "/libomp", "/libiomp"}) {
      if (absl::StrContains(path, name)) static_cast<decltype(paths)*>(found)->emplace_back(path);
    }
    return 0;
  };
  dl_iterate_phdr(add, &paths);
  return paths;
}

template <typename Function>
Function* Find(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

// OpenMP binds the main thread as it is loaded, and only its places still say where it might run.
void Unbind(void* openmp) {
  auto* const count_places = Find<int()>(openmp, "omp_get_num_places");
  auto* const count_in_place = Find<int(int)>(openmp, "omp_get_place_num_procs");
  auto* const list_place = Find<void(int, int*)>(openmp, "omp_get_place_proc_ids");
  auto* const count_all = Find<int()>(openmp, "omp_get_num_procs");
  cpu_set_t allowed;
  if (!count_places || !count_in_place || !list_place || !count_all || count_places() == 0 ||
      sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
    return;
  }
  for (int place = 0; place < count_places(); ++place) {
    std::vector<int> processors(count_in_place(place));
    list_place(place, processors.data());
    for (const int processor : processors) CPU_SET(processor, &allowed);
  }
  // Places may leave processors out. If the parent has as many as we began with, those are the
  // ones.
  cpu_set_t parents;
  if (sched_getaffinity(getppid(), sizeof parents, &parents) == 0) {
    CPU_OR(&parents, &parents, &allowed);
    if (CPU_COUNT(&parents) == count_all()) allowed = parents;
  }
  sched_setaffinity(0, sizeof allowed, &allowed);
}

// Whether `argv` is main's array, or what a flag parser has left of it.
bool IsMains(char* const* argv) {
  const std::less<> before;
  return !before(argv, start->argv) && before(argv, start->argv + start->arguments.size());
}

// Gives back the processors that OpenMP has taken from the main thread, and what was read from
// stdin. Fails if that was a pipe or a terminal.
absl::Status ReturnToStart() {
  if (start->input_offset >= 0) {
    lseek(STDIN_FILENO, start->input_offset, SEEK_SET);
  } else if (__freading(stdin) != 0 && __fbufsize(stdin) > 0) {
    return MisuseError(
        "the program has read from standard input before Supervise, which starts it "
        "again. Call Supervise first.");
  }
  for (const std::string& path : OpenMpLibraries()) {
    if (void* openmp = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) Unbind(openmp);
  }
  return absl::OkStatus();
}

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
  ASSIGN_OR_RETURN(const bool in_place, ChooseInPlace(/*known_tool=*/""));
  if (in_place) return absl::OkStatus();

  const bool is_mains = IsMains(argv);
  const auto words = is_mains ? start->arguments : std::vector<std::string>(argv, argv + argc);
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
