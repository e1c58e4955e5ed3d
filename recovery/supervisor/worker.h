// One launch of the command: its processes, its output, and its connections to the library.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "proto/channel/channel.h"
#include "recovery/classify/classifier.h"
#include "recovery/process/head_and_tail.h"
#include "recovery/process/output_relay.h"
#include "recovery/process/process_tree.h"
#include "recovery/supervisor/blame.h"
#include "recovery/supervisor/connection.h"
#include "recovery/supervisor/surroundings.h"

namespace relight {

class Worker {
 public:
  // `connections` counts the processes of all launches, and outlives them.
  static absl::StatusOr<std::unique_ptr<Worker>> Start(Surroundings& around, Launch launch,
                                                       uint32_t& connections, bool standby);

  // Takes in all the messages and output that it has sent so far.
  void CatchUp();

  // Makes a standby the worker, and shows its output.
  void TakeOver();
  // Kills the tree once `delay` has passed, unless an earlier call is due sooner.
  void KillAfter(absl::Duration delay);

  // Every process that has connected. Running the loop may add more.
  const std::vector<std::unique_ptr<Connection>>& connections() const { return connections_; }
  // Those that have asked to resume, by rank.
  std::vector<Connection*> Trainers() const;
  bool HasRanks() const;
  bool SpansMachines() const;
  // In a job of several ranks.
  std::optional<RankFailure> FirstFailure() const;
  // The connection that speaks for the launch: the rank that failed first, or else the lowest.
  Connection& Lead() const;
  // How the launch ended. For a rank that failed, that is not how its launcher did.
  std::optional<Exit> Outcome() const;

  std::optional<int64_t> StepsDone() const { return Lead().StepsDone(); }

  // Whether the process that uses the library is not the command's main one.
  bool BehindWrapper() const;
  // Whether that process ended in mid-training, behind a wrapper, with no word and no exit handler.
  bool Vanished() const;

  // Whether `text` is among the last things that it printed.
  bool JustPrinted(std::string_view text) const;

  bool is_standby() const { return standby_; }
  bool connected() const;
  bool killed() const { return killed_ns_ != kNever; }
  const std::optional<Exit>& exit() const { return tree_->exit(); }
  int64_t exit_ns() const { return exit_ns_; }
  // Every process is reaped, or those left are stuck in the kernel.
  bool gone() const { return gone_; }

  // The run directories that its processes have asked for.
  std::set<std::string>& named_dirs() { return named_dirs_; }

  Connection::SessionState& session() const { return Lead().session(); }
  SharedProgress& progress() const { return Lead().progress(); }
  ProcessTree& tree() const { return *tree_; }
  OutputRelay& relay() const { return *relay_; }
  const LogClassifier& output() const { return classifier_; }

 private:
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

  Worker(Surroundings& around, uint32_t& connections, bool standby);
  void Accept();
  absl::StatusOr<Connection*> FreeConnection();
  void ReadMessages();
  void Kill();
  void MarkGone(bool stuck);

  Surroundings& around_;
  uint32_t& connection_count_;
  bool standby_;

  Listener listener_;
  std::vector<std::unique_ptr<Connection>> connections_;  // Never empty.
  std::set<std::string> named_dirs_;
  bool outlived_wrapper_ = false;
  EventLoop::Watch new_connections_;

  LogClassifier classifier_;
  HeadAndTail last_output_{0, 16 << 10};
  std::unique_ptr<OutputRelay> relay_;
  std::unique_ptr<ProcessTree> tree_;
  int64_t exit_ns_ = 0;
  int64_t killed_ns_ = kNever;
  bool gone_ = false;
  absl::Duration kill_due_ = absl::InfiniteDuration();  // On the monotonic clock.
  EventLoop::Watch deadline_;
};

}  // namespace relight
