#include "base/process_exit.h"

#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"

namespace relight {

std::string Exit::Describe() const {
  if (!start_error.empty()) return absl::StrCat("did not start: ", start_error);
  if (signal != 0) return absl::StrCat("was killed by ", SignalName(signal));
  return absl::StrCat("exited with code ", code);
}

std::string SignalName(int signal) {
  static constexpr std::pair<int, const char*> kNames[] = {
      {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"}, {SIGILL, "SIGILL"},
      {SIGTRAP, "SIGTRAP"}, {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
      {SIGKILL, "SIGKILL"}, {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"}, {SIGUSR2, "SIGUSR2"},
      {SIGPIPE, "SIGPIPE"}, {SIGALRM, "SIGALRM"}, {SIGTERM, "SIGTERM"}, {SIGXCPU, "SIGXCPU"},
      {SIGXFSZ, "SIGXFSZ"}, {SIGSYS, "SIGSYS"},
  };
  for (const auto& [number, name] : kNames) {
    if (number == signal) return name;
  }
  return absl::StrCat("signal ", signal);
}

bool IsStopSignal(int signal) {
  return signal == SIGTERM || signal == SIGUSR1 || signal == SIGUSR2 || signal == SIGHUP ||
         signal == SIGINT;
}

}  // namespace relight
