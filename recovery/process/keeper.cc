#include "recovery/process/keeper.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/unique_fd.h"
#include "proto/channel/packet.h"
#include "recovery/loop/event_loop.h"
#include "recovery/loop/signals.h"
#include "recovery/process/proc.h"

namespace relight {
namespace {

constexpr char kName[] = "tree-keeper";
constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;

// What a keeper is started with, as its arguments.
struct Setup {
  struct Plain {
    int socket;
    Launch::Group group;
    absl::Duration linger;
    Signals::Inherited signals;
  };

  // Lists that share the words each begin with their length.
  std::vector<std::string> Words() const {
    std::vector<std::string> words = {
        kName, absl::BytesToHexString({reinterpret_cast<const char*>(&plain), sizeof plain}),
        launch.program, absl::StrCat(launch.descriptors.size())};
    for (const auto& [target, source] : launch.descriptors) {
      words.insert(words.end(), {absl::StrCat(target), absl::StrCat(source)});
    }
    words.push_back(absl::StrCat(launch.environment.size()));
    for (const auto& [name, value] : launch.environment) {
      words.insert(words.end(), {name, value ? "=" + *value : ""});
    }
    const Overlay overlay = launch.overlay.value_or(Overlay());
    words.insert(words.end(), {overlay.folder, absl::StrCat(overlay.writable.size())});
    words.insert(words.end(), overlay.writable.begin(), overlay.writable.end());
    words.insert(words.end(), launch.argv.begin(), launch.argv.end());
    return words;
  }

  static Setup Read(char** word) {
    const auto number = [&] { return std::stoi(*++word); };
    Setup setup{};
    Launch& launch = setup.launch;
    std::string bytes;
    if (!absl::HexStringToBytes(*++word, &bytes)) _exit(kCannotExecute);
    bytes.copy(reinterpret_cast<char*>(&setup.plain), sizeof setup.plain);
    launch.program = *++word;
    for (int left = number(); left > 0; --left) {
      const int target = number();
      launch.descriptors[target] = number();
    }
    for (int left = number(); left > 0; --left) {
      std::optional<std::string>& value = launch.environment[*++word];
      if (**++word == '=') value = *word + 1;
    }
    Overlay overlay{*++word, {}};
    for (int left = number(); left > 0; --left) overlay.writable.emplace_back(*++word);
    if (!overlay.folder.empty()) launch.overlay = std::move(overlay);
    while (*++word != nullptr) launch.argv.emplace_back(*word);
    return setup;
  }

  void SetCloseOnExec(bool closes) const {
    fcntl(plain.socket, F_SETFD, closes ? FD_CLOEXEC : 0);
    for (const auto& [target, source] : launch.descriptors) {
      if (source > STDERR_FILENO) fcntl(source, F_SETFD, closes ? FD_CLOEXEC : 0);
    }
  }

  Plain plain;
  Launch launch;
};

std::vector<char*> Pointers(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

[[noreturn]] void ReportNoStart(int socket) {
  KeeperMessage{KeeperMessage::kStartFailed, errno}.Send(socket);
  KeeperMessage{KeeperMessage::kExited, W_EXITCODE(kCannotExecute, 0)}.Send(socket);
  KeeperMessage{KeeperMessage::kGone, 0}.Send(socket);
  _exit(0);
}

[[noreturn]] void FailToStart(int socket) {
  const int error = errno;
  KeeperMessage{KeeperMessage::kStartFailed, error}.Send(socket);
  _exit(error == ENOENT ? kNotFound : kCannotExecute);
}

// Moves everything out of the way first, since a source may be another's target.
void PlaceDescriptors(std::map<int, int> descriptors, int& socket) {
  if (descriptors.empty()) return;
  const auto lift = [&, above = descriptors.rbegin()->first + 1](int fd) {
    const int lifted = fcntl(fd, F_DUPFD_CLOEXEC, above);
    if (lifted < 0) FailToStart(socket);
    return lifted;
  };
  socket = lift(socket);
  for (auto& [target, source] : descriptors) {
    source = lift(source == Launch::kNull ? open("/dev/null", O_RDWR | O_CLOEXEC) : source);
  }
  for (const auto& [target, source] : descriptors) {
    if (dup2(source, target) < 0) FailToStart(socket);
  }
}

[[noreturn]] void BecomeCommand(const Setup& setup, pid_t keeper) {
  const Launch& launch = setup.launch;
  int socket = setup.plain.socket;
  // For when the keeper and the supervisor are killed together.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != keeper) _exit(kCannotExecute);

  if (setup.plain.group != Launch::Group::kShared) setsid();
  if (setup.plain.group == Launch::Group::kShielded) {
    for (int number : {SIGTERM, SIGUSR1, SIGUSR2, SIGHUP, SIGINT}) signal(number, SIG_IGN);
  }
  PlaceDescriptors(launch.descriptors, socket);
  for (const auto& [name, value] : launch.environment) {
    value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }
  const std::vector<char*> argv = Pointers(launch.argv);
  if (launch.overlay) EnterOverlay(*launch.overlay);
  setup.plain.signals.Apply();
  execvp(launch.program.empty() ? argv[0] : launch.program.c_str(), argv.data());
  FailToStart(socket);
}

// What the terminal sent while this process was starting has missed the command, which the
// supervisor cannot know. The command still blocks all signals, so it gets none twice.
void PassOnTerminalSignals(pid_t main) {
  sigset_t pending;
  sigpending(&pending);
  for (int number : {SIGINT, SIGHUP}) {
    if (sigismember(&pending, number) == 1) kill(main, number);
  }
}

// `pkill -9 relight` and `pkill -9 -f train.py` must miss the one process that can clean up.
void TakeOwnName(char** argv) {
  prctl(PR_SET_NAME, kName);
  while (*++argv != nullptr) std::memset(*argv, 0, std::strlen(*argv));  // /proc shows this memory.
}

class Keeper {
 public:
  Keeper(int socket, pid_t main, absl::Duration linger)
      : socket_(socket), main_(main), linger_(linger) {}

  void Run() {
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    const UniqueFd deaths(signalfd(-1, &child, SFD_NONBLOCK));
    const EventLoop::Watch on_death = loop_.OnReadable(deaths.get(), [&] {
      for (signalfd_siginfo info{}; read(deaths.get(), &info, sizeof info) > 0;) {
      }
    });
    orders_ = loop_.OnReadable(socket_, [this] { Obey(); });
    loop_.RunUntil([this] { return ReapedAll(); });
    KeeperMessage{KeeperMessage::kGone, 0}.Send(socket_);
  }

 private:
  // A subreaper with no children has no descendants: the common case needs no look at /proc.
  bool ReapedAll() {
    int status = 0;
    pid_t pid = 0;
    while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
      if (pid != main_) continue;
      main_ = 0;
      KeeperMessage{KeeperMessage::kExited, status}.Send(socket_);
      if (!next_sweep_.active()) next_sweep_ = loop_.After(linger_, [this] { Kill(); });
    }
    return pid < 0;
  }

  void Obey() {
    const std::optional<KeeperMessage> order = KeeperMessage::Receive(socket_);
    if (!order) orders_ = {};
    if (!order || order->kind == KeeperMessage::kKill) {
      Kill();
    } else if (order->kind == KeeperMessage::kSignalMain) {
      SignalMain(order->value);
    } else {
      SignalAll(order->value);
    }
  }

  // Until we reap it, its pid cannot be reused.
  void SignalMain(int signal) const {
    if (main_ != 0) kill(main_, signal);
  }

  void SignalAll(int signal) const {
    const std::vector<Descendant> descendants = Descendants();
    SignalMain(signal);
    for (const Descendant& process : descendants) {
      if (process.pid != main_) process.Send(signal);
    }
  }

  // Sweeps until none is left, since a process may fork between the listing and its death.
  void Kill(absl::Duration pause = absl::Milliseconds(2)) {
    SignalMain(SIGKILL);
    SignalAll(SIGKILL);
    next_sweep_ =
        loop_.After(pause, [this, pause] { Kill(std::min(2 * pause, absl::Seconds(1))); });
  }

  const int socket_;
  pid_t main_;
  const absl::Duration linger_;
  EventLoop loop_;
  EventLoop::Watch orders_;
  EventLoop::Watch next_sweep_;
};

[[noreturn]] void Keep(char** argv, int socket, pid_t main, absl::Duration linger) {
  TakeOwnName(argv);
  KeeperMessage{KeeperMessage::kStarted, main}.Send(socket);
  CloseAllBut(socket);
  Keeper(socket, main, linger).Run();
  _exit(0);
}

// Before main and the static initializers, so that any program that starts trees can be a keeper.
[[gnu::constructor(101)]] void BecomeKeeperIfAsked(int argc, char** argv) {
  if (argc < 2 || std::strcmp(argv[0], kName) != 0) return;
  if (argc == 4 && std::strcmp(argv[1], "adopt") == 0) {  // The command is its child already.
    const int socket = std::stoi(argv[2]);
    KeeperMessage{KeeperMessage::kKeeping, getpid()}.Send(socket);
    Keep(argv, socket, std::stoi(argv[3]), absl::InfiniteDuration());
  }
  const Setup setup = Setup::Read(argv);
  const int socket = setup.plain.socket;
  setup.SetCloseOnExec(true);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  if (setup.plain.group != Launch::Group::kShared) setsid();

  // The command waits for this pipe to close, so that it never runs beside a keeper that a kill of
  // the supervisor's group would reach.
  int gate[2];
  const pid_t keeper = getpid();
  const pid_t main = pipe2(gate, O_CLOEXEC) == 0 ? fork() : -1;
  if (main == 0) {
    close(gate[1]);
    for (char byte = 0; read(gate[0], &byte, 1) > 0;) {
    }
    BecomeCommand(setup, keeper);
  }
  if (main < 0) ReportNoStart(socket);
  // A session, not just a group: a parent elsewhere in the same session would change whether the
  // supervisor's group counts as orphaned, and so what Ctrl-Z does to it.
  setsid();
  if (setup.plain.group == Launch::Group::kShared) PassOnTerminalSignals(main);
  Keep(argv, socket, main, setup.plain.linger);
}

}  // namespace

void KeeperMessage::Send(int socket) const {
  send(socket, this, sizeof *this, MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::optional<KeeperMessage> KeeperMessage::Receive(int socket) {
  KeeperMessage message{};
  ssize_t size = recv(socket, &message, sizeof message, 0);
  // A peer that died with unread messages shows one ECONNRESET, ahead of what it had sent.
  if (size < 0 && errno == ECONNRESET) size = recv(socket, &message, sizeof message, 0);
  if (size != sizeof message) return std::nullopt;
  return message;
}

pid_t StartKeeper(const Launch& launch, int socket) {
  const Setup setup{{socket, launch.group, launch.linger, Signals::inherited()}, launch};
  const std::vector<std::string> words = setup.Words();
  const std::vector<char*> argv = Pointers(words);
  const pid_t keeper = fork();
  if (keeper != 0) return keeper;
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  setup.SetCloseOnExec(false);
  execv("/proc/self/exe", argv.data());
  ReportNoStart(socket);
}

void AskForKeeper(const Launch& launch, int socket) {
  std::string request;
  const auto add = [&](const auto&... pieces) {
    absl::StrAppend(&request, pieces...);
    request += '\0';
  };
  add("k", OwnProcFolder(), "/exe");
  std::vector<int> descriptors = {socket};
  for (const auto& [target, source] : launch.descriptors) {
    add("d", target);
    descriptors.push_back(source);
  }
  for (const auto& [name, value] : launch.environment) add("e", name, value ? "=" + *value : "");
  for (size_t i = 1; i < launch.argv.size(); ++i) add("a", launch.argv[i]);
  SendPacket(launch.preloaders_socket, request, descriptors).IgnoreError();
}

}  // namespace relight
