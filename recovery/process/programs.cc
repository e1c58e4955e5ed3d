#include "recovery/process/programs.h"

#include <algorithm>
#include <csignal>
#include <initializer_list>
#include <string_view>

namespace relight {
namespace {

bool IsOneOf(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

bool IsShell(const Descendant& process) {
  return IsOneOf(process.Program(), {"sh", "bash", "dash", "ash", "zsh", "ksh", "ksh93", "mksh",
                                     "tcsh", "csh", "fish", "busybox"});
}

}  // namespace

bool IsOutputFilter(const Descendant& process) {
  return IsOneOf(process.Read("comm"), {"tee\n", "cat\n", "grep\n", "sed\n", "awk\n", "gawk\n",
                                        "mawk\n", "tr\n", "ts\n", "gzip\n"});
}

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

}  // namespace relight
