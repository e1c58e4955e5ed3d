// A small CPU trainer. Arguments of the form NAME=VALUE say what it does besides counting; any
// other NAME is a setting.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <string>

#include "relight/relight.hpp"

namespace {

std::map<std::string, std::string> arguments;

std::string Take(const std::string& name, const std::string& otherwise = "") {
  auto found = arguments.extract(name);
  return found ? found.mapped() : otherwise;
}

void Print(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

void WaitForFile(const std::string& path) {
  while (access(path.c_str(), F_OK) != 0) usleep(5000);
}

void WriteOverTheBoard() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("relight-progress") == std::string::npos) continue;
    const uint64_t begin = std::stoull(line, nullptr, 16);
    const uint64_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    Print("wrote over the board");
    std::memset(reinterpret_cast<void*>(begin), 0x3f, end - begin);
  }
}

}  // namespace

int main(int argc, char** argv) {
  relight::Supervise(argc, argv);
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    arguments[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
  const std::string attempt = std::getenv("RELIGHT_ATTEMPT");
  const std::string dir = Take("dir", "run");
  const int64_t steps = std::stoll(Take("steps", "40"));
  const int64_t pause_at = std::stoll(Take("pause-at", "-1"));  // Until the file "go" exists.
  const int64_t idle_at = std::stoll(Take("idle-at", "-1"));    // With the hang timeout suspended.
  const int64_t exit_at = std::stoll(Take("exit-at", "-1"));
  const int64_t crash_at = std::stoll(Take("crash-at", "-1"));  // Unless `spared-attempt`.
  const bool spared = Take("spared-attempt") == attempt;
  const bool crash_after_loop = Take("crash-after-loop") == attempt;
  const bool wild_write = !Take("wild-write").empty();
  const std::string standby = Take("as-standby");

  const char* flags = std::getenv("CUDA_COREDUMP_GENERATION_FLAGS");
  Print("attempt " + attempt + (relight::WillResume(dir) ? " resumes" : " begins") +
        (flags == nullptr ? "" : std::string(" with ") + flags));
  if (relight::IsStandby()) {
    std::ofstream("standby.partial") << getpid();
    std::rename("standby.partial", "standby");
    if (standby == "die") return 5;
  }

  relight::Run run(dir, {"", arguments});
  float sum = 0;
  run.Track("sum", &sum, {1});
  if (standby == "die-late" && attempt == "2") {
    run.OnRestore([](int64_t) { std::_Exit(5); });
  }
  for (const int64_t step : run.Steps(steps)) {
    if (step == pause_at) {
      Print("paused");
      WaitForFile("go");
    }
    if (step == idle_at) {
      const relight::NoHangTimeout suspended;
      sleep(3);
    }
    if (step == exit_at) std::exit(3);
    if (step == crash_at && !spared) {
      if (wild_write) WriteOverTheBoard();
      std::raise(SIGKILL);
    }
    sum += static_cast<float>(step);
    usleep(2000);
  }
  if (crash_after_loop) std::raise(SIGKILL);
  Print("sum " + std::to_string(static_cast<int64_t>(sum)));
}
