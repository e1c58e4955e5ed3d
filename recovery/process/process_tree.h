// A command and all of its descendants, none of which outlives this object or this process.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "recovery/loop/event_loop.h"
#include "recovery/process/launch.h"
#include "recovery/process/oom_kills.h"
#include "recovery/process/proc.h"

namespace relight {

// Totals that stand still while a tree does nothing.
struct TreeUsage {
  absl::Duration cpu;
  uint64_t io_bytes = 0;  // Read and written, on any kind of descriptor.
  int processes = 0;
};

// Needs a live Signals. A keeper (see keeper.h) holds the tree together. For the loop's thread.
class ProcessTree {
 public:
  // Each is called once, from the loop, in this order, and may destroy the tree.
  struct Callbacks {
    std::function<void(const Exit&)> on_exit;  // The main process has ended.
    // Every descendant is killed and reaped; or, with `stuck`, some are still in the kernel after
    // `patience`.
    std::function<void(bool stuck)> on_gone;
  };

  // Does not wait for the exec. A command that cannot be run is reported through `on_exit`.
  static absl::StatusOr<std::unique_ptr<ProcessTree>> Start(EventLoop& loop, const Launch& launch,
                                                            Callbacks callbacks);

  // Has what is left killed, without waiting for it.
  ~ProcessTree();

  // None of these blocks, and all are harmless once their target has ended.
  void SignalMain(int signal);
  void SignalAll(int signal);
  void Kill();
  // Signals the main process and the programs that shells run for it, each once. Whenever all of
  // those have ended, it does the same for what they left behind. Call it once.
  void AskToStop(int signal);

  // The live ones, without the keeper. Parents come before their children.
  std::vector<Descendant> Processes() const;
  TreeUsage Usage() const;
  // Whether the kernel's OOM killer struck in this process's cgroup at about that time.
  bool OomKillerExplains(int64_t death_ns) const;

  pid_t main_pid() const { return main_pid_; }  // 0 until the loop has heard of it.
  const std::optional<Exit>& exit() const { return exit_; }
  bool is_forked() const { return preloader_ != nullptr; }
  bool gone() const { return gone_; }

 private:
  ProcessTree(EventLoop& loop, Callbacks callbacks)
      : loop_(loop), callbacks_(std::move(callbacks)) {}
  void ReadReport();
  void WatchOomKills();
  void SignalNextGroup(int signal);
  void KillStrays();
  void StartPatience(absl::Duration extra);
  void ReportExit(const Exit& exit);
  void ReportGone(bool stuck);

  EventLoop& loop_;
  Callbacks callbacks_;
  std::string program_;
  absl::Duration linger_;
  absl::Duration patience_;
  std::shared_ptr<ProcessTree> preloader_;  // If that forked the keeper.
  UniqueFd socket_;
  pid_t keeper_ = 0;
  pid_t main_pid_ = 0;
  uint64_t started_ticks_ = 0;
  OomKillDates oom_kills_;
  int start_errno_ = 0;
  std::optional<Exit> exit_;
  bool gone_ = false;
  bool main_asked_ = false;
  std::vector<Descendant> asked_;
  EventLoop::Watch next_asking_;
  EventLoop::Watch next_oom_look_;
  EventLoop::Watch reports_;
  EventLoop::Watch next_sweep_;
  EventLoop::Watch out_of_patience_;
};

}  // namespace relight
