#include "recovery/overlay/tracer.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <utility>

#include "recovery/overlay/stopped_call.h"

namespace relight::overlay {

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

}  // namespace relight::overlay
