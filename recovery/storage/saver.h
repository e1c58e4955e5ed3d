// Has snapshots written to disk, one job at a time and in the background.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "recovery/storage/held_slots.h"
#include "recovery/storage/helper_call.h"
#include "recovery/storage/run_context.h"

namespace relight {

// A worker that awaits a slot gets one answer, once no job reads that slot. Whether a state must
// reach the disk is recorded only in its slot's header. For the loop's thread.
class Saver {
 public:
  struct Callbacks {
    std::function<bool()> may_prune;
    std::function<void(int rank, const pb::ToWorker::Saved&)> on_slot_free;
    std::function<void(const pb::ToWorker::DiskIdle&)> on_disk_idle;
    std::function<void()> on_new_checkpoint;
  };

  Saver(EventLoop& loop, Console& console, StopRequest& stop, const RunContext& run,
        EventSink& events, const HeldSlots& slots, Callbacks callbacks)
      : loop_(loop),
        console_(console),
        stop_(stop),
        run_(run),
        events_(events),
        slots_(slots),
        callbacks_(std::move(callbacks)),
        helper_(loop, console) {}

  // For a worker, which then awaits the slot.
  void Save(uint64_t slot, int rank);
  // Whether a job reads `slot`. If so, the worker that is about to get it awaits it.
  bool HandOver(uint64_t slot, int rank);
  // Commits, records and prunes what workers or other machines have written.
  void Commit();
  // The `count` ranks of a job have resumed, and `local` are on this machine.
  void SetRanks(int count, const std::vector<int>& local, const pb::FromWorker::Restored& restored);
  // Done once the checkpoints whose parts are all written have been committed, or at a stop.
  void CommitParts(const Done& done);
  // Starts to save the newest state that any slot holds, unless the disk has it. Tries once.
  void SaveNewest();
  // Starts to save the final state.
  void NoteFinished();
  // Saves the newest state that any slot holds, unless the disk has it. It is for when no worker
  // has the slots. An error has kind kStorage, or is kCancelled.
  void Flush(const Done& done);
  // The same, but runs the loop.
  absl::Status FlushToDisk() {
    return RunToEnd(loop_, [this](const Done& done) { Flush(done); });
  }

  bool busy() const { return !jobs_.empty(); }
  void NoteOnDisk(const std::optional<pb::StateId>& id) { on_disk_ = id; }
  // The newest checkpoint that this command knows of.
  std::optional<pb::StateId> on_disk() const;
  absl::Duration last_duration() const { return last_duration_; }
  // For a helper that may write a checkpoint.
  absl::Duration time_limit() const;
  void set_state_bytes(uint64_t bytes) { state_bytes_ = bytes; }

 private:
  struct Job {
    enum Kind { kWriteOne, kWriteNewest, kCommit };

    Kind kind = kCommit;
    std::vector<uint64_t> slots = {};
    size_t failures = 0;
  };

  bool IsSaving(uint64_t slot) const;
  bool IsCommitting() const;
  void QueueStepsToKeep();
  void StartFlush();
  absl::Status FlushResult() const;
  void Add(Job job);
  void StartFirst();
  void Finish(const pb::HelperReply& reply);
  void Answer(const Job& job, const pb::SaveResult& result);
  void RecordSuccess(const pb::HelperReply& reply, bool advanced);
  void WatchOtherMachines(const std::string& waits_for);
  bool RetryLater(const pb::HelperReply& reply);

  EventLoop& loop_;
  Console& console_;
  StopRequest& stop_;
  const RunContext& run_;
  EventSink& events_;
  const HeldSlots& slots_;
  Callbacks callbacks_;

  std::deque<Job> jobs_;             // The first is under way.
  std::map<uint64_t, int> awaited_;  // The rank that awaits each slot.
  HelperCall helper_;
  EventLoop::Watch retry_;
  EventLoop::Watch committed_;
  EventLoop::Watch flushed_;
  std::optional<pb::StateId> on_disk_;
  std::string last_error_;
  absl::Duration last_duration_;
  uint64_t state_bytes_ = 0;

  std::optional<pb::SaveJob::Ranks> ranks_;
  std::optional<int64_t> waiting_since_ns_;  // For other machines' parts of a checkpoint.
  bool wait_told_ = false;
  EventLoop::Watch next_look_;
};

}  // namespace relight
