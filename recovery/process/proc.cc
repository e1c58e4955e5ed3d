#include "recovery/process/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <map>
#include <optional>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/unique_fd.h"

namespace relight {
namespace {

// Newer than glibc 2.28, and the same on every architecture.
constexpr int kSysPidfdSendSignal = 424;
constexpr int kSysPidfdOpen = 434;
constexpr int kSysCloseRange = 436;

std::string ReadAll(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  char buffer[4096];
  for (ssize_t size = 0; (size = read(file.get(), buffer, sizeof buffer)) > 0;) {
    text.append(buffer, size);
  }
  return text;
}

// One for each word; 0 where the word is no such number.
std::vector<uint64_t> Numbers(std::string_view words) {
  std::vector<uint64_t> numbers;
  for (std::string_view word : absl::StrSplit(words, absl::ByAnyChar(" \t\n"), absl::SkipEmpty())) {
    uint64_t number = 0;
    numbers.push_back(absl::SimpleAtoi(word, &number) ? number : 0);
  }
  return numbers;
}

// The numbers on the line of `text` that starts with `label`.
std::vector<uint64_t> NumbersAfter(std::string_view label, std::string_view text) {
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    if (absl::StartsWith(line, label)) return Numbers(line.substr(label.size()));
  }
  return {};
}

uint64_t NumberAfter(std::string_view label, std::string_view text) {
  const std::vector<uint64_t> numbers = NumbersAfter(label, text);
  return numbers.empty() ? 0 : numbers.front();
}

std::vector<int> NumberedEntries(const char* path) {
  std::vector<int> numbers;
  DIR* folder = opendir(path);
  if (folder == nullptr) return numbers;
  while (const dirent* entry = readdir(folder)) {
    if (int number = 0; absl::SimpleAtoi(entry->d_name, &number)) numbers.push_back(number);
  }
  closedir(folder);
  return numbers;
}

// For a signal mask in /proc/PID/status.
bool MaskHolds(std::string_view label, std::string_view status, int signal) {
  const size_t at = status.find(label);
  if (at == std::string_view::npos) return false;
  status.remove_prefix(at + label.size());
  uint64_t mask = 0;
  return absl::SimpleHexAtoi(status.substr(0, status.find('\n')), &mask) &&
         (mask >> (signal - 1) & 1) != 0;
}

// Its `pid` and `parent` are as /proc numbers them.
std::optional<Descendant> ReadStat(pid_t proc_id) {
  Descendant process;
  process.pid = process.proc_id = proc_id;
  const std::string text = process.Read("stat");
  const size_t name_end = text.rfind(") ");  // The name may hold anything, brackets too.
  if (name_end == std::string::npos) return std::nullopt;
  const std::vector<uint64_t> numbers = Numbers(std::string_view(text).substr(name_end + 2));
  if (numbers.size() < 20) return std::nullopt;
  const auto field = [&](int number) { return numbers[number - 3]; };  // As numbered in proc(5).
  process.state = text[name_end + 2];
  process.zombie = process.state == 'Z' && field(20) <= 1;  // No thread lives on.
  process.own_cpu_ticks = field(14) + field(15);
  process.reaped_cpu_ticks = field(16) + field(17);
  process.start_ticks = field(22);
  process.parent = static_cast<pid_t>(field(4));
  return process;
}

std::string OomCounterPath() {
  const std::string groups = ReadAll("/proc/self/cgroup");
  for (std::string_view line : absl::StrSplit(groups, '\n')) {
    const std::vector<std::string_view> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() != 3 || !(parts[1].empty() || parts[1] == "memory")) continue;
    const bool unified = parts[1].empty();
    // A container sees only the end of the hierarchy, and a leaf may lack the controller.
    for (std::string_view group = parts[2];; group = group.substr(0, group.rfind('/'))) {
      std::string path = unified
                             ? absl::StrCat("/sys/fs/cgroup", group, "/memory.events")
                             : absl::StrCat("/sys/fs/cgroup/memory", group, "/memory.oom_control");
      if (absl::StrContains(ReadAll(path), "oom_kill ")) return path;
      if (!absl::StrContains(group, '/')) break;
    }
  }
  return "/proc/vmstat";
}

}  // namespace

void Descendant::Send(int signal) const {
  // The descriptor pins whichever process has the pid; the start time then shows that it is ours.
  const UniqueFd pinned(static_cast<int>(syscall(kSysPidfdOpen, pid, 0)));
  const std::optional<Descendant> now = ReadStat(proc_id);
  if (!now || now->start_ticks != start_ticks) return;
  if (pinned.valid() &&
      (syscall(kSysPidfdSendSignal, pinned.get(), signal, nullptr, 0) == 0 || errno == ESRCH)) {
    return;
  }
  kill(pid, signal);  // Before Linux 5.3.
}

std::string Descendant::Read(std::string_view name) const {
  return ReadAll(absl::StrCat("/proc/", proc_id, "/", name));
}

uint64_t Descendant::IoBytes() const {
  const std::string text = Read("io");
  return NumberAfter("rchar:", text) + NumberAfter("wchar:", text);
}

std::string Descendant::Program() const {
  std::error_code ignored;
  return std::filesystem::read_symlink(absl::StrCat("/proc/", proc_id, "/exe"), ignored).filename();
}

bool Descendant::Catches(int signal) const {
  return MaskHolds("\nSigCgt:", Read("status"), signal);
}

bool Descendant::Ignores(int signal) const {
  return MaskHolds("\nSigIgn:", Read("status"), signal);
}

bool Descendant::Blocks(int signal) const { return MaskHolds("\nSigBlk:", Read("status"), signal); }

bool Descendant::HasPending(int signal) const {
  return MaskHolds("\nShdPnd:", Read("status"), signal);
}

bool Descendant::IsSuspended() const {
  if (state == 'T' || state == 't') return true;
  const std::string groups = Read("cgroup");
  for (std::string_view line : absl::StrSplit(groups, '\n')) {
    const std::vector<std::string_view> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() != 3) continue;
    const auto says = [&](std::string_view root, std::string_view file, std::string_view word) {
      return absl::StrContains(ReadAll(absl::StrCat("/sys/fs/cgroup", root, parts[2], file)), word);
    };
    if (parts[1].empty() && says("", "/cgroup.events", "frozen 1")) return true;
    if (parts[1] == "freezer" && says("/freezer", "/freezer.state", "FROZEN")) return true;
  }
  return false;
}

std::vector<Descendant> Descendant::Threads() const {
  std::vector<Descendant> threads;
  for (int id : NumberedEntries(absl::StrCat("/proc/", proc_id, "/task").c_str())) {
    if (const std::optional<Descendant> thread = ReadStat(id)) threads.push_back(*thread);
  }
  return threads;
}

std::vector<Descendant> Descendants() {
  const std::string status = ReadAll("/proc/self/status");
  const auto self = static_cast<pid_t>(NumberAfter("Tgid:", status));
  const size_t namespaces = NumbersAfter("NSpid:", status).size();
  if (self == 0 || (namespaces <= 1 && self != getpid())) return {};

  std::multimap<pid_t, Descendant> by_parent;
  for (int proc_id : NumberedEntries("/proc")) {
    if (const auto stat = ReadStat(proc_id)) by_parent.emplace(stat->parent, *stat);
  }

  std::vector<Descendant> found;
  const auto add_children = [&](Descendant parent) {
    const auto [first, last] = by_parent.equal_range(parent.proc_id);
    for (auto entry = first; entry != last; ++entry) {
      Descendant child = entry->second;
      // The listing is not atomic: the parent's pid may have been reused during it.
      if (child.start_ticks < parent.start_ticks) continue;
      if (namespaces > 1) {
        const std::vector<uint64_t> pids = NumbersAfter("NSpid:", child.Read("status"));
        if (pids.size() < namespaces) continue;
        child.pid = static_cast<pid_t>(pids[namespaces - 1]);
      }
      child.parent = parent.pid;
      child.branch = parent.branch != 0 ? parent.branch : child.pid;
      found.push_back(child);
    }
    by_parent.erase(first, last);
  };
  Descendant root;
  root.proc_id = self;
  add_children(root);
  for (size_t next = 0; next < found.size();) add_children(found[next++]);
  return found;
}

std::vector<Descendant> TreeOf(pid_t root) {
  std::vector<Descendant> tree;
  std::set<pid_t> pids;
  for (const Descendant& process : Descendants()) {
    if (process.pid != root && pids.count(process.parent) == 0) continue;
    pids.insert(process.pid);
    tree.push_back(process);
  }
  return tree;
}

std::string OwnProcFolder() {
  std::error_code ignored;
  return "/proc" / std::filesystem::read_symlink("/proc/self", ignored);
}

uint64_t TicksSinceBoot() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  const int64_t per_second = sysconf(_SC_CLK_TCK);
  return now.tv_sec * per_second + now.tv_nsec * per_second / 1'000'000'000;
}

uint64_t OomKills() {
  static const std::string kPath = OomCounterPath();
  return NumberAfter("oom_kill ", ReadAll(kPath));
}

void CloseAllBut(int kept) {
  if ((kept == 0 || syscall(kSysCloseRange, 0, kept - 1, 0) == 0) &&
      syscall(kSysCloseRange, kept + 1, ~0U, 0) == 0) {
    return;
  }
  for (int fd : NumberedEntries("/proc/self/fd")) {  // Before Linux 5.9.
    if (fd != kept) close(fd);
  }
}

}  // namespace relight
