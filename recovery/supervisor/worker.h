// One launch of the command: its processes, its output, and its line to the library.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "checkpoint/snapshot/board.h"
#include "checkpoint/snapshot/shared_memory.h"
#include "proto/control.pb.h"
#include "recovery/channel/channel.h"
#include "recovery/classify/classifier.h"
#include "recovery/process/head_and_tail.h"
#include "recovery/process/output_relay.h"
#include "recovery/process/process_tree.h"
#include "recovery/supervisor/surroundings.h"

namespace relight {

class Worker {
 public:
  struct Message {
    pb::FromWorker body;
    std::vector<UniqueFd> descriptors;
  };

  // Where the conversation with the library stands.
  struct Talk {
    bool greeted = false;
    bool awaits_plan = false;
    bool has_plan = false;
    bool finished = false;
    std::set<uint64_t> awaited_saves;  // By slot.
    std::optional<pb::FromWorker::Restored> restored;
    std::optional<pb::Fault> fault;
    std::optional<pb::FromWorker::Refusal> refusal;
    std::optional<pb::FromWorker::Leaving> leaving;
    std::optional<pb::FromWorker::StandbyRoom> standby_room;  // Until it is acted on.
  };

  // `number` counts launches from 1.
  static absl::StatusOr<std::unique_ptr<Worker>> Start(Surroundings& around, Launch launch,
                                                       uint32_t number, bool standby);

  std::optional<Message> NextMessage();
  // Never blocks. What a dead or deaf worker cannot take is dropped.
  void Send(const pb::ToWorker& message, const std::vector<int>& descriptors = {}) const;
  // Takes in all the messages and output that it has sent so far.
  void CatchUp();

  // Makes a standby the worker, and shows its output.
  void TakeOver();
  // Kills the tree once `delay` has passed, unless an earlier call is due sooner.
  void KillAfter(absl::Duration delay);

  // The number of finished steps, as far as the Board can be believed; nothing before the restore.
  std::optional<int64_t> StepsDone() const;

  // Whether the process that uses the library is not the command's main one.
  bool BehindWrapper() const;
  // Whether that process ended in mid-training, behind a wrapper, with no word and no exit handler.
  bool Vanished() const;

  // Whether `text` is among the last things that it printed.
  bool JustPrinted(std::string_view text) const;

  uint32_t number() const { return number_; }
  bool is_standby() const { return standby_; }
  bool connected() const { return messages_.active(); }
  bool killed() const { return killed_; }
  const std::optional<Exit>& exit() const { return tree_->exit(); }
  int64_t exit_ns() const { return exit_ns_; }
  // Every process is reaped, or those left are stuck in the kernel.
  bool gone() const { return gone_; }

  Talk& talk() { return talk_; }
  const Talk& talk() const { return talk_; }
  Board& board() const { return *reinterpret_cast<Board*>(board_memory_.data()); }
  int board_fd() const { return board_memory_.fd(); }
  ProcessTree& tree() const { return *tree_; }
  OutputRelay& relay() const { return *relay_; }
  const LogClassifier& output() const { return classifier_; }

 private:
  Worker(Surroundings& around, uint32_t number, bool standby);
  void Accept();
  void ReadMessages();
  void Kill();
  void MarkGone(bool stuck);

  Surroundings& around_;
  const uint32_t number_;
  const int64_t started_ns_ = MonotonicNanos();
  bool standby_;
  Talk talk_;
  SharedMemory board_memory_;

  Listener listener_;
  Channel channel_;
  pid_t trainer_pid_ = 0;
  bool outlived_wrapper_ = false;
  std::deque<Message> inbox_;
  EventLoop::Watch connections_;
  EventLoop::Watch messages_;

  LogClassifier classifier_;
  HeadAndTail last_output_{0, 16 << 10};
  std::unique_ptr<OutputRelay> relay_;
  std::unique_ptr<ProcessTree> tree_;
  int64_t exit_ns_ = 0;
  bool killed_ = false;
  bool gone_ = false;
  absl::Duration kill_due_ = absl::InfiniteDuration();  // On the monotonic clock.
  EventLoop::Watch deadline_;
};

}  // namespace relight
