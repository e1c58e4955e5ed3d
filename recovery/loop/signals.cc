#include "recovery/loop/signals.h"

#include <fcntl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <optional>

namespace relight {
namespace {

std::optional<Signals::Inherited> original;

bool IsIgnored(int signal) {
  struct sigaction action{};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Signals>> Signals::Create(EventLoop& loop,
                                                         std::function<void(Signal)> on_signal) {
  if (original) return absl::FailedPreconditionError("signals are being read already");
  FillStandardDescriptors();
  sigset_t wanted;
  sigemptyset(&wanted);
  for (int number :
       {SIGTERM, SIGUSR1, SIGUSR2, SIGINT, SIGWINCH, SIGCONT, SIGCHLD, SIGPIPE, SIGXFSZ}) {
    sigaddset(&wanted, number);
  }
  // Linux queues a blocked signal even if it is ignored.
  if (!IsIgnored(SIGHUP)) sigaddset(&wanted, SIGHUP);

  UniqueFd fd(signalfd(-1, &wanted, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!fd.valid()) return absl::ErrnoToStatus(errno, "signalfd");
  original.emplace();
  sigprocmask(SIG_BLOCK, &wanted, &original->mask);
  // With SIGCHLD ignored, the kernel would throw away wait statuses.
  original->ignores_children = std::signal(SIGCHLD, SIG_DFL) == SIG_IGN;

  std::unique_ptr<Signals> signals(new Signals);
  signals->fd_ = std::move(fd);
  signals->on_signal_ = std::move(on_signal);
  signals->watch_ =
      loop.OnReadable(signals->fd_.get(), [self = signals.get()] { self->ReadOne(); });
  return signals;
}

Signals::~Signals() {
  for (signalfd_siginfo dropped{}; read(fd_.get(), &dropped, sizeof dropped) > 0;) {
  }
  inherited().Apply();
  original.reset();
}

Signals::Inherited Signals::inherited() { return original.value_or(Inherited{}); }

void Signals::Inherited::Apply() const {
  std::signal(SIGCHLD, ignores_children ? SIG_IGN : SIG_DFL);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
}

void Signals::ReadOne() {
  signalfd_siginfo info{};
  if (read(fd_.get(), &info, sizeof info) != sizeof info) return;
  const int number = static_cast<int>(info.ssi_signo);
  if (number == SIGCHLD) {
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
  } else if (number != SIGPIPE && number != SIGXFSZ) {
    // A hang-up goes to the session's leader alone.
    const bool only_ours = number == SIGHUP && getsid(0) == getpid();
    on_signal_({number, info.ssi_code == SI_KERNEL && !only_ours});
  }
}

void FillStandardDescriptors() {
  UniqueFd null(open("/dev/null", O_RDWR));
  while (null.valid() && null.get() <= STDERR_FILENO) {
    null.release();
    null.reset(open("/dev/null", O_RDWR));
  }
}

}  // namespace relight
