#include "runtime/link/stop_signals.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>

#include "base/exit_code.h"
#include "runtime/link/link.h"

namespace relight {
namespace {

struct Replaced {
  int number;
  struct sigaction before;
};
Replaced replaced[] = {{SIGTERM, {}}, {SIGINT, {}}, {SIGHUP, {}}, {SIGUSR1, {}}, {SIGUSR2, {}}};

void AskToStop(int number) {
  Link* link = Link::Current();
  if (link == nullptr) return;
  int32_t first = 0;
  link->progress().stop_signal.compare_exchange_strong(first, number);
  // A supervisor counts the interrupts itself.
  if (first != SIGINT || number != SIGINT || link->supervised()) return;
  // An interpreter's handler ends the script, and lets a notebook live.
  const struct sigaction& before = replaced[1].before;
  if (before.sa_handler == SIG_DFL || (before.sa_flags & SA_SIGINFO) != 0) _exit(kExitInterrupted);
  before.sa_handler(number);
}

void RestoreHandlers() {
  for (const Replaced& signal : replaced) {
    struct sigaction now{};
    sigaction(signal.number, nullptr, &now);
    if (now.sa_handler == AskToStop) sigaction(signal.number, &signal.before, nullptr);
  }
}

}  // namespace

StopSignals::StopSignals() {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, RestoreHandlers);
  struct sigaction ours{};
  ours.sa_handler = AskToStop;
  ours.sa_flags = SA_RESTART;
  for (Replaced& signal : replaced) {
    sigaction(signal.number, nullptr, &signal.before);
    if (signal.before.sa_handler != SIG_IGN) sigaction(signal.number, &ours, nullptr);
  }
}

StopSignals::~StopSignals() { RestoreHandlers(); }

bool StopSignals::AreStillOurs() {
  for (const Replaced& signal : replaced) {
    struct sigaction now{};
    sigaction(signal.number, nullptr, &now);
    if (now.sa_handler != AskToStop && now.sa_handler != SIG_IGN) return false;
  }
  return true;
}

}  // namespace relight
