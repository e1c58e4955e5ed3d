#include "recovery/overlay/tracer.h"

#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <map>
#include <optional>
#include <utility>

#include "recovery/overlay/stopped_call.h"
#include "recovery/process/proc.h"

namespace relight::overlay {
namespace {

class Tracer {
 public:
  explicit Tracer(Layer& layer) : layer_(layer) {}

  // Returns when the last of them has ended.
  void Run();

 private:
  struct RewrittenCall {
    user_regs_struct original;  // The thread expects its arguments back.
    bool entered = false;
  };

  void OnStop(pid_t thread, int status);
  void RestoreArguments(pid_t thread);

  Layer& layer_;
  std::map<pid_t, RewrittenCall> rewritten_;
  // Whether a call stops once more as it begins, as it does under gVisor and before Linux 4.8.
  std::optional<bool> stops_at_entry_;
};

void Tracer::Run() {
  int status = 0;
  for (pid_t thread = 0; (thread = waitpid(-1, &status, __WALL)) > 0;) {
    if (WIFSTOPPED(status)) {
      OnStop(thread, status);
    } else {
      rewritten_.erase(thread);
    }
  }
}

void Tracer::OnStop(pid_t thread, int status) {
  constexpr int kCallStop = SIGTRAP | 0x80;
  const int event = status >> 16;
  const int signal = WSTOPSIG(status);
  if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
    ptrace(PTRACE_LISTEN, thread, nullptr, 0);  // It stays stopped until SIGCONT.
    return;
  }
  if (event == PTRACE_EVENT_SECCOMP) {
    StoppedCall call(thread);
    if (call.Redirect(layer_)) rewritten_[thread] = {call.original()};
  } else if (event == PTRACE_EVENT_EXEC) {
    unsigned long former = 0;
    ptrace(PTRACE_GETEVENTMSG, thread, nullptr, &former);
    rewritten_.erase(static_cast<pid_t>(former));
    rewritten_.erase(thread);
  } else if (signal == kCallStop) {
    RestoreArguments(thread);
  }
  const long delivered = event == 0 && signal != kCallStop ? signal : 0;
  ptrace(rewritten_.count(thread) > 0 ? PTRACE_SYSCALL : PTRACE_CONT, thread, nullptr, delivered);
}

void Tracer::RestoreArguments(pid_t thread) {
  const auto call = rewritten_.find(thread);
  user_regs_struct now{};
  if (call == rewritten_.end() || ptrace(PTRACE_GETREGS, thread, nullptr, &now) != 0) return;
  if (!stops_at_entry_) stops_at_entry_ = static_cast<long>(now.rax) == -ENOSYS;
  if (*stops_at_entry_ && !std::exchange(call->second.entered, true)) return;
  for (const auto argument : kArguments) now.*argument = call->second.original.*argument;
  ptrace(PTRACE_SETREGS, thread, nullptr, &now);
  rewritten_.erase(call);
}

void Send(int socket, int value) { send(socket, &value, sizeof value, MSG_NOSIGNAL); }

int Receive(int socket) {
  int value = 0;
  return recv(socket, &value, sizeof value, MSG_WAITALL) == sizeof value ? value : EPIPE;
}

[[noreturn]] void BecomeTracer(const Overlay& overlay, int socket) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  setsid();
  CloseAllBut(socket);
  Send(socket, getpid());
  const pid_t command = Receive(socket);
  const int options = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC |
                      PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
                      PTRACE_O_EXITKILL;
  Send(socket, ptrace(PTRACE_SEIZE, command, nullptr, options) == 0 ? 0 : errno);
  Layer layer(overlay);
  Tracer(layer).Run();
  _exit(0);
}

}  // namespace

int StartTracer(const Overlay& overlay) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return errno;
  const pid_t child = fork();
  if (child < 0) return errno;
  if (child == 0) {
    if (fork() == 0) BecomeTracer(overlay, ends[1]);
    _exit(0);
  }
  close(ends[1]);
  waitpid(child, nullptr, 0);
  prctl(PR_SET_PTRACER, Receive(ends[0]));  // For Yama. It fails where there is none.
  Send(ends[0], getpid());
  return Receive(ends[0]);
}

}  // namespace relight::overlay
