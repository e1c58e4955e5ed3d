// The connection to one process that uses the library: a trainer, or one rank of a job.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/snapshot/shared_memory.h"
#include "proto/channel/channel.h"
#include "proto/control.pb.h"
#include "proto/progress/shared_progress.h"
#include "recovery/loop/event_loop.h"
#include "recovery/policy/blame.h"

namespace relight {

// Only this class changes the session's state, by the messages that it hands out and sends. For the
// loop's thread.
class Connection {
 public:
  struct Message {
    pb::FromWorker body;
    std::vector<UniqueFd> descriptors;
  };

  struct SessionState : TrainerReport {
    bool greeted = false;
    int rank = 0;
    int ranks = 0;  // 0 until it may resume, and once a later trainer does.
    bool awaits_plan = false;
    bool has_plan = false;
    bool awaits_idle_disk = false;
    uint32_t trainer = 0;  // The number of the process that may resume.
    std::optional<pb::FromWorker::StandbyRoom> standby_room;  // Until it is taken.
  };

  static absl::StatusOr<std::unique_ptr<Connection>> Create();

  // Processes that follow each other may take turns on a connection. `number` counts them from 1.
  void Connect(EventLoop& loop, Channel channel, uint32_t number);
  void ReadMessages();
  std::optional<Message> NextMessage();
  // Never blocks. What a dead or deaf process cannot take is dropped.
  void Send(const pb::ToWorker& message, const std::vector<int>& descriptors = {});

  // Its Open is granted, as the command's run of this number.
  void set_run(int run) { run_ = run; }
  const std::optional<int>& run() const { return run_; }
  // Its Resume is granted.
  void AwaitPlan(int rank, int ranks);
  // Once a later trainer has taken its place.
  void ForgetTraining();
  std::optional<pb::FromWorker::StandbyRoom> TakeStandbyRoom();
  // If its trainer has ended in mid-training with no word and no exit handler, notes that fault.
  void NoteIfVanished();

  // The number of finished steps, as far as it can be believed; nothing before the restore.
  std::optional<int64_t> StepsDone() const;
  // What it passed to `exit`, if it got that far.
  std::optional<int> ExitCode() const;
  // Whether a process that it has served ended badly, though its loop was over.
  bool FailedAfterLoop() const;
  RankState AsRank() const;
  // Whether its trainer lives, and has neither finished nor closed its run.
  bool IsTraining() const;

  bool connected() const { return messages_.active(); }
  bool awaits_final_save() const { return awaits_final_save_; }
  uint32_t number() const { return number_; }
  pid_t pid() const { return pid_; }
  const SessionState& session() const { return session_; }
  SharedProgress& progress() const {
    return *reinterpret_cast<SharedProgress*>(progress_memory_.data());
  }
  int progress_fd() const { return progress_memory_.fd(); }

 private:
  Connection() : created_ns_(MonotonicNanos()) {}
  void Note(const pb::FromWorker& body);

  const int64_t created_ns_;
  SharedMemory progress_memory_;
  SessionState session_;
  Channel channel_;
  uint32_t number_ = 0;
  std::optional<int> run_;
  bool awaits_final_save_ = false;
  bool failed_after_loop_ = false;  // One that it has forgotten.
  pid_t pid_ = 0;
  int64_t closed_ns_ = 0;
  std::deque<Message> inbox_;
  EventLoop::Watch messages_;
};

}  // namespace relight
