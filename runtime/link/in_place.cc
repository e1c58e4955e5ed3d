#include "runtime/link/in_place.h"

#include <link.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "base/message.h"
#include "proto/options/values.h"

namespace relight {
namespace {

constexpr char kVariable[] = "RELIGHT_SUPERVISE";

struct Sign {
  const char* text;
  const char* tool;
};

// What NVIDIA's tools set for their target. CUDA_INJECTION64_PATH is no sign: some clusters set it
// for every job, to monitor them.
constexpr Sign kVariables[] = {
    {"NV_SANITIZER_INJECTION_PORT_BASE", "compute-sanitizer"},
    {"NV_SANITIZER_INJECTION_PORT_RANGE_BEGIN", "compute-sanitizer"},
    {"NSYS_PROFILING_SESSION_ID", "nsys"},
    {"NV_NSIGHT_INJECTION_TRANSPORT_TYPE", "ncu"},
    {"NV_COMPUTE_PROFILER_PERFWORKS_DIR", "ncu"},
};
constexpr Sign kLibraries[] = {{"/vgpreload_", "valgrind"}, {"/libheaptrack_", "heaptrack"}};

std::atomic<bool> in_place = false;

std::string_view Variable(const char* name) { return absl::NullSafeStringView(std::getenv(name)); }

std::string ProgramOf(int pid) {
  std::string path;
  std::getline(std::ifstream(absl::StrCat("/proc/", pid, "/cmdline")), path, '\0');
  return path.substr(path.rfind('/') + 1);
}

// Empty if there is none.
std::string Tracer() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    std::string_view rest = line;
    int pid = 0;
    if (absl::ConsumePrefix(&rest, "TracerPid:") && absl::SimpleAtoi(rest, &pid) && pid != 0) {
      return ProgramOf(pid);
    }
  }
  return "";
}

// Sandboxes such as PRoot trace too, and a job in one wants its restarts.
bool IsDebugger(std::string_view tracer) {
  return absl::StrContains(tracer, "gdb") || absl::StrContains(tracer, "lldb") || tracer == "rr" ||
         tracer == "strace" || tracer == "ltrace";
}

std::string LoadedTool() {
  std::string tool;
  const auto look = [](dl_phdr_info* library, size_t, void* found) {
    for (const Sign& sign : kLibraries) {
      if (absl::StrContains(library->dlpi_name, sign.text)) {
        *static_cast<std::string*>(found) = sign.tool;
      }
    }
    return 0;
  };
  dl_iterate_phdr(look, &tool);
  return tool;
}

// As under gprof. The timer outlives exec, and its signal would end the supervisor.
bool HasProfilingTimer() {
  itimerval timer{};
  return getitimer(ITIMER_PROF, &timer) == 0 && timerisset(&timer.it_interval);
}

std::string WatchingTool(const std::string& tracer) {
  if (IsDebugger(tracer)) return tracer;
  if (std::string tool = LoadedTool(); !tool.empty()) return tool;
  for (const Sign& sign : kVariables) {
    if (!Variable(sign.text).empty()) return sign.tool;
  }
  std::string parent = ProgramOf(getppid());
  if (parent == "perf" || parent == "py-spy") return parent;
  return HasProfilingTimer() ? "a profiler" : "";
}

bool StayInPlace(std::string_view why, std::string_view remedy) {
  if (!in_place.exchange(true)) {
    Say(why,
        ", so the program runs in place: it keeps checkpoints, but will not restart or inject "
        "faults.",
        remedy);
  }
  return true;
}

}  // namespace

absl::StatusOr<bool> ChooseInPlace(std::string_view known_tool) {
  if (const std::string_view text = Variable(kVariable); !text.empty()) {
    const absl::StatusOr<bool> wanted = ParseSwitch(text);
    if (!wanted.ok()) {
      return MisuseError(
          absl::StrCat(kVariable, " cannot be '", text, "': ", wanted.status().message(), "."));
    }
    return !*wanted && StayInPlace(absl::StrCat(kVariable, " is off"), "");
  }
  const std::string tracer = Tracer();
  const std::string tool = known_tool.empty() ? WatchingTool(tracer) : std::string(known_tool);
  if (!tool.empty()) {
    return StayInPlace(absl::StrCat("this process is under ", tool),
                       absl::StrCat(" To have a supervisor, set ", kVariable, "=1."));
  }
  if (!tracer.empty()) {
    Say(tracer,
        " traces this process, which now becomes the supervisor. To debug the program, set ",
        kVariable, "=0.");
  }
  return false;
}

bool RunsInPlace() { return in_place; }

}  // namespace relight
