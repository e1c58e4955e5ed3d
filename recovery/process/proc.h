// What /proc says about this process's descendants.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace relight {

struct Descendant {
  pid_t pid = 0;
  pid_t branch = 0;   // The child of ours that it is, or descends from.
  pid_t proc_id = 0;  // Its name in /proc, which may belong to an outer PID namespace.
  pid_t parent = 0;
  bool zombie = false;
  char state = '?';          // Of its main thread, as proc(5) lists them.
  uint64_t start_ticks = 0;  // With the pid, it names one process for good.
  uint64_t own_cpu_ticks = 0;
  uint64_t reaped_cpu_ticks = 0;  // Of the children that it has waited for.

  // Does nothing if the pid has since passed to another process.
  void Send(int signal) const;
  // The contents of /proc/PID/`name`; empty if it cannot be read.
  std::string Read(std::string_view name) const;
  uint64_t IoBytes() const;
  // The executable's file name; empty if it cannot be read.
  std::string Program() const;
  bool Catches(int signal) const;
  bool Ignores(int signal) const;
  bool Blocks(int signal) const;
  // Whether it was sent to the process as a whole, and no thread has taken it.
  bool HasPending(int signal) const;
  // Stopped by a signal or a debugger, or in a frozen cgroup.
  bool IsSuspended() const;
  // Only for reading: their `pid` is as /proc numbers them.
  std::vector<Descendant> Threads() const;
};

// Parents come before their children.
std::vector<Descendant> Descendants();

// Those of them that descend from `root`, and that one.
std::vector<Descendant> TreeOf(pid_t root);

// This process's folder in /proc, by which another can open its descriptors.
std::string OwnProcFolder();

// The present, in the unit of `start_ticks`.
uint64_t TicksSinceBoot();

// How many processes the OOM killer has ended in our cgroup or, failing that, on the machine.
uint64_t OomKills();

// Closes every descriptor but one.
void CloseAllBut(int kept);

}  // namespace relight
