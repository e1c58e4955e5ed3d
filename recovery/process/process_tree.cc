#include "recovery/process/process_tree.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <set>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/monotonic.h"
#include "recovery/process/keeper.h"

namespace relight {
namespace {

// PID 1 adopts orphans that are none of its business, so there this variable marks our own.
constexpr char kMarkVariable[] = "_RELIGHT_TREE";

std::set<pid_t>& LiveKeepers() {
  static auto* const keepers = new std::set<pid_t>;
  return *keepers;
}

// Those that this process had before its first tree, such as the `tee` of `> >(tee log)`.
const std::vector<Descendant>& InheritedDescendants() {
  static const auto* const inherited = [] {
    siginfo_t info{};
    const bool any = waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
    return new std::vector<Descendant>(any ? Descendants() : std::vector<Descendant>());
  }();
  return *inherited;
}

// Whether a child of ours came from a killed keeper that had started at `since_ticks`.
bool IsStray(const Descendant& child, uint64_t since_ticks) {
  if (LiveKeepers().count(child.pid) > 0 || child.start_ticks < since_ticks) return false;
  for (const Descendant& other : InheritedDescendants()) {
    if (other.pid == child.pid && other.start_ticks == child.start_ticks) return false;
  }
  return getpid() != 1 || getsid(child.pid) == getsid(0) ||
         absl::StrContains(child.Read("environ"), kMarkVariable);
}

bool IsOneOf(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

bool IsShell(const Descendant& process) {
  return IsOneOf(process.Program(), {"sh", "bash", "dash", "ash", "zsh", "ksh", "ksh93", "mksh",
                                     "tcsh", "csh", "fish", "busybox"});
}

// Whether it is the likes of `tee`, which the program needs while it saves, and which ends with it.
bool IsOutputFilter(const Descendant& process) {
  return IsOneOf(process.Read("comm"), {"tee\n", "cat\n", "grep\n", "sed\n", "awk\n", "gawk\n",
                                        "mawk\n", "tr\n", "ts\n", "gzip\n"});
}

// `roots`, then what the shells among them run, since a shell passes no signal on. Any other
// program answers for its own children, such as loader workers. `tree` holds all live processes.
std::vector<Descendant> WithProgramsBehindShells(std::vector<Descendant> roots,
                                                 const std::vector<Descendant>& tree, int signal) {
  for (size_t next = 0; next < roots.size(); ++next) {
    const Descendant shell = roots[next];
    if (!IsShell(shell)) continue;
    // `trap 'kill $!' TERM; program & wait` does pass it on. Such a job ignores SIGQUIT. Shells
    // catch SIGINT without any trap.
    const bool has_trap = signal != SIGINT && shell.Catches(signal);
    for (const Descendant& child : tree) {
      if (child.parent != shell.pid || IsOutputFilter(child)) continue;
      if (!has_trap || !child.Ignores(SIGQUIT)) roots.push_back(child);
    }
  }
  return roots;
}

bool IsBeingKilled(const Descendant& process) {
  return !process.zombie && process.HasPending(SIGKILL);
}

Exit Killed(int signal) { return {128 + signal, signal, ""}; }

}  // namespace

absl::StatusOr<std::unique_ptr<ProcessTree>> ProcessTree::Start(EventLoop& loop,
                                                                const Launch& launch,
                                                                Callbacks callbacks) {
  if (launch.argv.empty()) return absl::InvalidArgumentError("there is no command to run");
  InheritedDescendants();
  prctl(PR_SET_CHILD_SUBREAPER, 1);  // If a keeper is killed, its tree becomes ours.

  std::unique_ptr<ProcessTree> tree(new ProcessTree(loop, std::move(callbacks)));
  tree->program_ = launch.program.empty() ? launch.argv[0] : launch.program;
  tree->linger_ = launch.linger;
  tree->patience_ = launch.patience;
  tree->started_ticks_ = TicksSinceBoot();
  tree->oom_kills_ = OomKillDates(OomKills());
  tree->WatchOomKills();

  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot start '", tree->program_, "'"));
  }
  tree->socket_.reset(ends[0]);
  const UniqueFd keepers_end(ends[1]);
  Launch marked = launch;
  if (getpid() == 1) marked.environment[kMarkVariable] = "1";
  tree->preloader_ = launch.preloader;
  if (launch.preloader != nullptr) {
    AskForKeeper(marked, keepers_end.get());
  } else if (const pid_t keeper = StartKeeper(marked, keepers_end.get()); keeper > 0) {
    LiveKeepers().insert(tree->keeper_ = keeper);
  } else {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot start '", tree->program_, "'"));
  }
  tree->reports_ = loop.OnReadable(ends[0], [self = tree.get()] { self->ReadReport(); });
  return tree;
}

ProcessTree::~ProcessTree() { LiveKeepers().erase(keeper_); }

void ProcessTree::SignalMain(int signal) {
  KeeperMessage{KeeperMessage::kSignalMain, signal}.Send(socket_.get());
}

void ProcessTree::SignalAll(int signal) {
  KeeperMessage{KeeperMessage::kSignalAll, signal}.Send(socket_.get());
}

void ProcessTree::AskToStop(int signal) {
  if (!reports_.active()) return;
  if (main_pid_ != 0) SignalNextGroup(signal);
  next_asking_ = loop_.After(absl::Milliseconds(100), [this, signal] { AskToStop(signal); });
}

void ProcessTree::SignalNextGroup(int signal) {
  const bool is_first = !std::exchange(main_asked_, true);
  std::vector<Descendant> tree;
  std::vector<Descendant> roots;
  for (const Descendant& process : TreeOf(keeper_)) {
    if (process.zombie) continue;
    for (const Descendant& asked : asked_) {
      if (asked.pid == process.pid && asked.start_ticks == process.start_ticks) return;
    }
    tree.push_back(process);
    if (is_first ? process.pid == main_pid_
                 : process.parent == keeper_ && !IsOutputFilter(process)) {
      roots.push_back(process);
    }
  }
  if (is_first && roots.empty()) SignalMain(signal);  // There may be no /proc.
  asked_ = WithProgramsBehindShells(std::move(roots), tree, signal);
  for (const Descendant& process : asked_) process.Send(signal);
}

void ProcessTree::Kill() {
  if (preloader_ != nullptr && main_pid_ == 0) preloader_->Kill();  // It may never get to fork.
  KeeperMessage{KeeperMessage::kKill, 0}.Send(socket_.get());
  StartPatience(absl::ZeroDuration());
}

std::vector<Descendant> ProcessTree::Processes() const {
  std::vector<Descendant> live;
  if (keeper_ == 0) return live;
  for (const Descendant& process : TreeOf(keeper_)) {
    if (process.pid != keeper_ && !process.zombie) live.push_back(process);
  }
  return live;
}

TreeUsage ProcessTree::Usage() const {
  TreeUsage usage;
  if (keeper_ == 0) return usage;
  uint64_t ticks = 0;
  for (const Descendant& process : TreeOf(keeper_)) {
    ticks += process.reaped_cpu_ticks;
    usage.io_bytes += process.IoBytes();
    if (process.pid == keeper_) continue;
    ticks += process.own_cpu_ticks;
    usage.processes += process.zombie ? 0 : 1;
  }
  usage.cpu = absl::Seconds(ticks) / sysconf(_SC_CLK_TCK);
  return usage;
}

bool ProcessTree::OomKillerExplains(int64_t death_ns) const {
  return oom_kills_.Explains(OomKills(), death_ns);
}

void ProcessTree::WatchOomKills() {
  oom_kills_.Look(OomKills(), MonotonicNanos(), [this] {
    return keeper_ != 0 && absl::c_any_of(TreeOf(keeper_), IsBeingKilled);
  });
  next_oom_look_ = loop_.After(OomKillDates::kLookInterval, [this] { WatchOomKills(); });
}

void ProcessTree::ReadReport() {
  const std::optional<KeeperMessage> report = KeeperMessage::Receive(socket_.get());
  if (!report) {
    // The keeper was killed. Its socket closes a moment before its children pass to us.
    reports_ = {};
    if (preloader_ == nullptr) waitpid(keeper_, nullptr, 0);
    LiveKeepers().erase(std::exchange(keeper_, 0));
    StartPatience(absl::ZeroDuration());
    next_sweep_ = loop_.After(absl::ZeroDuration(), [this] { KillStrays(); });
    ReportExit(Killed(SIGKILL));
  } else if (report->kind == KeeperMessage::kKeeping) {
    LiveKeepers().insert(keeper_ = report->value);
  } else if (report->kind == KeeperMessage::kStarted) {
    main_pid_ = report->value;
  } else if (report->kind == KeeperMessage::kStartFailed) {
    start_errno_ = report->value;
  } else if (report->kind == KeeperMessage::kExited) {
    const int status = report->value;
    Exit exit = WIFSIGNALED(status) ? Killed(WTERMSIG(status)) : Exit{WEXITSTATUS(status), 0, ""};
    if (start_errno_ != 0) {
      exit.start_error = absl::StrCat("cannot run '", program_, "': ", std::strerror(start_errno_));
    }
    if (linger_ != absl::InfiniteDuration()) StartPatience(linger_);
    ReportExit(exit);
  } else {
    ReportGone(/*stuck=*/false);
  }
}

void ProcessTree::KillStrays() {
  // Those of a forked keeper pass to the preloader's, which keeps no other worker.
  const bool preloader_lives = preloader_ != nullptr && !preloader_->gone();
  if (preloader_lives) preloader_->Kill();
  std::set<pid_t> strays;
  for (const Descendant& process : Descendants()) {
    if (process.pid == process.branch && IsStray(process, started_ticks_)) {
      strays.insert(process.pid);
    }
    if (strays.count(process.branch) > 0) process.Send(SIGKILL);
  }
  if (strays.empty() && !preloader_lives) return ReportGone(/*stuck=*/false);
  next_sweep_ = loop_.After(absl::Milliseconds(10), [this] { KillStrays(); });
}

void ProcessTree::StartPatience(absl::Duration extra) {
  if (gone_ || out_of_patience_.active()) return;
  out_of_patience_ = loop_.After(patience_ + extra, [this] {
    // Two rounds, because the first callback may destroy this object.
    reports_ = {};
    next_sweep_ = loop_.After(absl::ZeroDuration(), [this] { ReportGone(/*stuck=*/true); });
    ReportExit(Killed(SIGKILL));
  });
}

void ProcessTree::ReportExit(const Exit& exit) {
  if (exit_) return;
  exit_ = exit;
  if (const auto on_exit = std::move(callbacks_.on_exit)) on_exit(exit);
}

void ProcessTree::ReportGone(bool stuck) {
  gone_ = true;
  reports_ = {};
  next_sweep_ = {};
  next_oom_look_ = {};
  out_of_patience_ = {};
  socket_.reset();
  LiveKeepers().erase(std::exchange(keeper_, 0));
  if (const auto on_gone = std::move(callbacks_.on_gone)) on_gone(stuck);
}

}  // namespace relight
