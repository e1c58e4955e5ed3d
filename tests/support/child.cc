#include "tests/support/child.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "tests/support/testing.h"

namespace relight::test {
namespace {

void Redirect(int target, const std::string& path, int flags) {
  const int fd = open(path.c_str(), flags);
  if (fd < 0 || dup2(fd, target) < 0) _exit(125);
  if (fd != target) close(fd);
}

// Test runners and shells hand down ignored and blocked signals.
void ResetSignals() {
  for (int number = 1; number < SIGRTMIN; ++number) std::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

}  // namespace

Child::Child(const std::vector<std::string>& command, const Environment& environment,
             const std::string& directory) {
  WriteFile(files_ / "out", "");
  WriteFile(files_ / "err", "");
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);

  pid_ = fork();
  if (pid_ < 0) throw std::runtime_error("cannot fork");
  if (pid_ > 0) {
    while (getsid(pid_) == getsid(0)) usleep(100);  // Until then, SignalGroup would miss it.
    return;
  }
  setsid();
  ResetSignals();
  const rlimit no_core_dumps{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_dumps);
  Redirect(STDIN_FILENO, "/dev/null", O_RDONLY);
  Redirect(STDOUT_FILENO, files_ / "out", O_WRONLY | O_APPEND);
  Redirect(STDERR_FILENO, files_ / "err", O_WRONLY | O_APPEND);
  unsetenv("KUBERNETES_SERVICE_HOST");  // The tests may themselves run in a pod.
  for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
  if (directory.empty() || chdir(directory.c_str()) == 0) execvp(argv[0], argv.data());
  std::perror(argv[0]);
  _exit(127);
}

Child::~Child() {
  // The child is reaped only here, so its id cannot have passed to another process.
  SignalGroup(SIGKILL);
  Signal(SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool Child::Ended() {
  siginfo_t info{};
  if (!exit_code_ && waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
      info.si_pid == pid_) {
    exit_code_ = info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
  }
  return exit_code_.has_value();
}

void Child::Signal(int number) const { kill(pid_, number); }

void Child::SignalGroup(int number) const { kill(-pid_, number); }

bool Child::WaitForOutput(std::string_view text) {
  const auto seen = [&] { return (out() + err()).find(text) != std::string::npos; };
  Eventually([&] { return Ended() || seen(); });
  return seen();
}

Outcome Child::Wait() {
  if (!Eventually([this] { return Ended(); })) {
    throw std::runtime_error("the command hangs. It wrote:\n" + out() + err());
  }
  return {*exit_code_, out(), err()};
}

}  // namespace relight::test
