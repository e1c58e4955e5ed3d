// One launch of the command: its processes, its output, and its connections to the library.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/directory/run_order.h"
#include "proto/channel/channel.h"
#include "recovery/classify/classifier.h"
#include "recovery/policy/outcome.h"
#include "recovery/process/capped_log.h"
#include "recovery/process/head_and_tail.h"
#include "recovery/process/output_relay.h"
#include "recovery/process/process_tree.h"
#include "recovery/stacks/stack_file.h"
#include "recovery/workers/connection.h"
#include "recovery/workers/roll.h"

namespace relight {

// Its processes end with it. For the loop's thread.
class Worker {
 public:
  // `connections` counts the processes of all launches, and outlives them. A `rank_server` forks
  // the ranks that the launch's launcher starts.
  static absl::StatusOr<std::shared_ptr<Worker>> Start(EventLoop& loop, Console& console,
                                                       FileThread& files, Launch launch,
                                                       std::optional<Launch> rank_server,
                                                       uint32_t& connections, bool standby);

  // Takes in all the output that it has sent so far.
  void DrainOutput();
  // The same, and its messages.
  void CatchUp();

  // Makes a standby the worker, and shows its output.
  void TakeOver();
  // Kills the tree once `delay` has passed, unless an earlier call is due sooner.
  void KillAfter(absl::Duration delay);
  // Collects its stacks first, unless `cut_short` holds. Runs the loop, so it is not for a
  // callback.
  void KillAsHung(const std::function<bool()>& cut_short);

  // Every process that has connected. Running the loop may add more.
  const std::vector<std::unique_ptr<Connection>>& connections() const { return connections_; }
  // Those that have asked to resume, by rank.
  std::vector<Connection*> Trainers() const;
  bool HasRanks() const;
  bool SpansMachines() const;
  // In a job of several ranks. Its index is among the Trainers.
  std::optional<RankFailure> FirstFailure() const;
  // The connection that speaks for the launch: the rank that failed first, or else the lowest.
  Connection& Lead() const;
  // All of the outcome that the launch itself can tell.
  AttemptOutcome Outcome() const;

  // Those from KillAsHung, or else the trainer's if that crashed. If it is known to have `crashed`
  // and its process is not known, those of any process that did.
  std::vector<ProcessStacks> Stacks(bool crashed) const;
  // Whether it waits at a debugger's prompt, or is stopped or frozen.
  bool IsPaused() const;

  std::optional<int64_t> StepsDone() const { return Lead().StepsDone(); }

  // Whether `text` is among the last things that it printed.
  bool JustPrinted(std::string_view text) const;

  bool is_standby() const { return standby_; }
  bool connected() const;
  bool killed() const { return killed_ns_ != kNever; }
  const std::optional<Exit>& exit() const { return tree_->exit(); }
  // Every process is reaped, or those left are stuck in the kernel.
  bool gone() const { return tree_->gone() && (ranks_ == nullptr || ranks_->gone()); }
  // Whether it, or its ranks, came from a preloader.
  bool is_forked() const { return tree_->is_forked() || ranks_ != nullptr; }
  TreeUsage Usage() const;

  RunOrder::Launch& runs() { return runs_; }

  const Connection::SessionState& session() const { return Lead().session(); }
  SharedProgress& progress() const { return Lead().progress(); }
  ProcessTree& tree() const { return *tree_; }
  const Roll& roll() const { return roll_; }
  CappedLog& log() { return log_; }
  OutputRelay& relay() const { return *relay_; }
  const LogClassifier& output() const { return classifier_; }

 private:
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

  Worker(EventLoop& loop, Console& console, FileThread& files, uint32_t& connections, bool standby)
      : loop_(loop),
        console_(console),
        connection_count_(connections),
        standby_(standby),
        log_(loop, files) {}
  absl::Status StartRankServer(Launch server, Launch& launch);
  void Accept();
  absl::StatusOr<Connection*> FreeConnection();
  void ReadMessages();
  std::vector<Descendant> Processes() const;
  void AddProgress(ProcessStacks& process) const;
  void Kill();
  void OnGone(bool stuck);

  EventLoop& loop_;
  Console& console_;
  uint32_t& connection_count_;
  bool standby_;

  Listener listener_;
  Roll roll_;
  StackFile stack_file_;
  std::vector<ProcessStacks> hung_stacks_;
  std::vector<std::unique_ptr<Connection>> connections_;  // Never empty.
  RunOrder::Launch runs_;
  bool outlived_wrapper_ = false;
  EventLoop::Watch new_connections_;

  CappedLog log_;
  LogClassifier classifier_;
  HeadAndTail last_output_{0, 16 << 10};
  std::unique_ptr<OutputRelay> relay_;
  std::unique_ptr<ProcessTree> tree_;
  std::unique_ptr<ProcessTree> ranks_;  // Forked ones, whose stand-ins are in `tree_`.
  int64_t exit_ns_ = 0;
  int64_t killed_ns_ = kNever;
  absl::Duration kill_due_ = absl::InfiniteDuration();  // On the monotonic clock.
  EventLoop::Watch deadline_;
};

}  // namespace relight
