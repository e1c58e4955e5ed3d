#include "recovery/overlay/overlay.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <cstring>

#include "base/exit_code.h"
#include "base/message.h"
#include "recovery/overlay/calls.h"
#include "recovery/overlay/tracer.h"

namespace relight {
namespace {

[[noreturn]] void Refuse(std::string_view what, int error) {
  Say("not running the command, since its writes could not be kept from your files: ", what, ": ",
      std::strerror(error),
      ". This needs ptrace and seccomp, and no debugger around Relight. In a container, add "
      "--cap-add=SYS_PTRACE.");
  _exit(kExitEnvironment);
}

int InstallFilter() {
  constexpr uint32_t kUnavailable = SECCOMP_RET_ERRNO | ENOSYS;
  std::vector<sock_filter> filter;
  const auto load = [&](uint32_t offset) {
    filter.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset));
  };
  const auto answer_if = [&](uint16_t comparison, uint32_t value, uint32_t answer) {
    filter.push_back(BPF_JUMP(BPF_JMP | comparison | BPF_K, value, 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, answer));
  };
  load(offsetof(seccomp_data, arch));
  answer_if(BPF_JEQ, AUDIT_ARCH_I386, kUnavailable);
  load(offsetof(seccomp_data, nr));
  answer_if(BPF_JGT, overlay::kLastKnownCall, kUnavailable);
  for (const int number : overlay::kWithheldCalls) answer_if(BPF_JEQ, number, kUnavailable);
  for (const auto& [number, names] : overlay::Calls())
    answer_if(BPF_JEQ, number, SECCOMP_RET_TRACE);
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<uint16_t>(filter.size()), filter.data()};
  const bool installed = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
  return installed ? 0 : errno;
}

}  // namespace

void EnterOverlay(const Overlay& overlay) {
  if (const int error = overlay::Layer::Prepare(overlay.folder)) Refuse(overlay.folder, error);
  if (const int error = overlay::StartTracer(overlay)) Refuse("ptrace", error);
  if (const int error = InstallFilter()) Refuse("seccomp", error);
  // LeakSanitizer traces its own process, and fails the program where it cannot.
  const char* given = std::getenv("LSAN_OPTIONS");
  setenv("LSAN_OPTIONS", absl::StrCat(given != nullptr ? given : "", ":detect_leaks=0").c_str(), 1);
}

}  // namespace relight
