#include "runtime/link/native_stacks.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <string>
#include <string_view>

#include "absl/debugging/symbolize.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/progress/stack_file.h"

namespace relight {
namespace {

constexpr std::array kCrashSignals = {SIGSEGV, SIGABRT, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS};
constexpr int kMostFrames = 100;
constexpr int kSecondsToWriteCrash = 2;
constexpr size_t kSignalStackBytes = 128 << 10;

const std::string* file_path = nullptr;
std::array<struct sigaction, NSIG> earlier_actions;

// From here to IsPythonsFaultHandler, the code runs in signal handlers.

pid_t ThreadId() { return static_cast<pid_t>(syscall(SYS_gettid)); }

std::string_view Target(const char* link, std::array<char, PATH_MAX>& buffer) {
  const ssize_t size = readlink(link, buffer.data(), buffer.size());
  return {buffer.data(), size < 0 ? 0 : static_cast<size_t>(size)};
}

// Its buffers are static, since a signal's stack may be small.
class StackWriter {
 public:
  // The file stays open, as the process is about to end.
  static void WriteThisThread(std::string_view note) {
    static StackWriter writer;
    // A crash may come during a request. Its time limit covers this wait.
    while (writer.in_use_.exchange(true)) poll(nullptr, 0, 1);
    if (writer.fd_ >= 0 || writer.Open()) {
      writer.frames_ = 0;
      writer.Write("Thread ", ThreadId(), note, "\n");
      _Unwind_Backtrace(OnFrame, &writer);
    }
    writer.in_use_ = false;
  }

 private:
  bool Open() {
    // The variable may have travelled to another machine or container.
    if (!absl::StrContains(Target(file_path->c_str(), path_), kStackFileName)) return false;
    fd_ = open(file_path->c_str(), O_WRONLY | O_CLOEXEC);
    return lseek(fd_, NativeStacksOffset(getpid()), SEEK_SET) >= 0;
  }

  template <typename... Pieces>
  void Write(const Pieces&... pieces) const {
    const auto put = [this](const absl::AlphaNum& piece) {
      return write(fd_, piece.data(), piece.size()) >= 0;
    };
    static_cast<void>((put(pieces) && ...));
  }

  static _Unwind_Reason_Code OnFrame(_Unwind_Context* context, void* argument) {
    auto& self = *static_cast<StackWriter*>(argument);
    int is_interrupted = 0;
    const uintptr_t address = _Unwind_GetIPInfo(context, &is_interrupted);
    if (self.frames_ == 0 && is_interrupted == 0) return _URC_NO_REASON;  // The handler's own.
    // A return address may belong to the line after the call.
    self.address_ = is_interrupted != 0 ? address : address - 1;
    if (address != 0) self.WriteFrame();
    return ++self.frames_ < kMostFrames ? _URC_NO_REASON : _URC_END_OF_STACK;
  }

  void WriteFrame() {
    module_ = "?";
    module_base_ = 0;
    dl_iterate_phdr(OnModule, this);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const void* code = reinterpret_cast<void*>(address_);
    const bool is_named = absl::Symbolize(code, name_.data(), static_cast<int>(name_.size()));
    Write("  ", module_, "\t", absl::Hex(address_ - module_base_), "\t",
          is_named ? name_.data() : "", "\n");
  }

  static int OnModule(dl_phdr_info* module, size_t /*size*/, void* argument) {
    auto& self = *static_cast<StackWriter*>(argument);
    for (int i = 0; i < module->dlpi_phnum; ++i) {
      const ElfW(Phdr) & segment = module->dlpi_phdr[i];
      const uintptr_t into = self.address_ - module->dlpi_addr - segment.p_vaddr;
      if (segment.p_type != PT_LOAD || into >= segment.p_memsz) continue;
      const bool is_program = *module->dlpi_name == '\0';
      self.module_ = is_program ? Target("/proc/self/exe", self.path_) : module->dlpi_name;
      self.module_base_ = module->dlpi_addr;
      return 1;
    }
    return 0;
  }

  std::atomic<bool> in_use_ = false;
  int fd_ = -1;
  int frames_ = 0;
  uintptr_t address_ = 0;
  std::string_view module_;
  uintptr_t module_base_ = 0;
  std::array<char, PATH_MAX> path_{};
  std::array<char, 512> name_{};
};

// Each thread passes the request on to one that has not had it. None returns: the signal may have
// cut a call short, and the trainer would go on from that as if it had succeeded.
void OnRequest(int number) {
  StackWriter::WriteThisThread("");
  kill(getpid(), number);
  while (true) pause();
}

// The unwinder takes the loader's lock, which a thread of a broken process may never give up.
int SignalThisThreadLater(int number) {
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = number;
  event._sigev_un._tid = ThreadId();
  int timer = -1;
  const itimerspec limit = {{}, {kSecondsToWriteCrash, 0}};
  syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer);
  syscall(SYS_timer_settime, timer, 0, &limit, nullptr);
  return timer;
}

// It is entered again if the unwinder crashes or runs out of time.
void OnCrash(int number) {
  static std::atomic<pid_t> first_thread = 0;
  static std::atomic<int> first_signal = 0;
  if (pid_t first = 0; first_thread.compare_exchange_strong(first, ThreadId())) {
    first_signal = number;
    const int timer = SignalThisThreadLater(number);
    StackWriter::WriteThisThread(" crashed");
    syscall(SYS_timer_delete, timer);
  } else if (first == ThreadId()) {
    number = first_signal;
  } else {
    poll(nullptr, 0, 2000 * kSecondsToWriteCrash);  // The first crash decides.
  }
  sigaction(number, &earlier_actions[number], nullptr);
  raise(number);
}

// The handlers of Python's `signal` module lie in the same file, but lack this flag.
bool IsPythonsFaultHandler(const struct sigaction& action) {
  Dl_info handler{};
  Dl_info python{};
  return (action.sa_flags & (SA_NODEFER | SA_SIGINFO)) == SA_NODEFER &&
         dladdr(reinterpret_cast<void*>(action.sa_handler), &handler) != 0 &&
         dladdr(dlsym(RTLD_DEFAULT, "Py_IsInitialized"), &python) != 0 &&
         handler.dli_fbase == python.dli_fbase;
}

bool HandleIfFatal(int number, void (*handler)(int), int flags) {
  sigaction(number, nullptr, &earlier_actions[number]);
  if (!IsFatal(earlier_actions[number])) return false;
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = flags;
  sigfillset(&action.sa_mask);
  sigdelset(&action.sa_mask, kPythonStacksSignal);
  for (const int crash : kCrashSignals) sigdelset(&action.sa_mask, crash);
  return sigaction(number, &action, nullptr) == 0;
}

// For an overflow of the thread's own.
void ProvideSignalStack() {
  stack_t stack{};
  if (sigaltstack(nullptr, &stack) != 0 || stack.ss_size >= kSignalStackBytes) return;
  stack = {
      mmap(nullptr, kSignalStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
      0, kSignalStackBytes};
  if (stack.ss_sp != MAP_FAILED) sigaltstack(&stack, nullptr);
}

}  // namespace

void InstallStackWriters() {
  const char* path = std::getenv(kStackFileVariable);
  if (path == nullptr || file_path != nullptr) return;
  file_path = new std::string(path);
  HandleIfFatal(kNativeStacksSignal, OnRequest, 0);
  for (const int number : kCrashSignals) {
    const bool is_ours = HandleIfFatal(number, OnCrash, SA_NODEFER | SA_ONSTACK);
    if (is_ours && number == SIGSEGV) ProvideSignalStack();
  }
}

bool IsFatal(const struct sigaction& action) {
  return action.sa_handler == SIG_DFL || action.sa_handler == OnCrash ||
         IsPythonsFaultHandler(action);
}

}  // namespace relight
