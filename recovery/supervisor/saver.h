// Has snapshots written to disk, one job at a time and in the background.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "recovery/supervisor/held_slots.h"
#include "recovery/supervisor/helper_call.h"
#include "recovery/supervisor/run_context.h"

namespace relight {

class Saver {
 public:
  struct Callbacks {
    std::function<bool()> may_prune;
    std::function<void(const pb::ToWorker::Saved&)> on_slot_free;
    std::function<void()> on_new_checkpoint;
  };

  Saver(Surroundings& around, const RunContext& run, EventSink& events, const HeldSlots& slots,
        Callbacks callbacks);

  // Slot 0 stands for a checkpoint that the worker wrote itself.
  void Save(uint64_t slot);
  // The `count` ranks of a job have resumed, and `local` are on this machine.
  void SetRanks(int count, const std::vector<int>& local, const pb::FromWorker::Restored& restored);
  // Waits until the checkpoints whose parts are all written have been committed.
  void CommitParts();
  // Starts to save the newest state that any slot holds, unless the disk has it. Tries once.
  void SaveNewest();
  // Starts to save the final state.
  void NoteFinished();
  // Saves the newest state that any slot holds, unless the disk has it, and waits. It is for when
  // no worker is left. An error has kind kStorage.
  absl::Status FlushToDisk();

  bool busy() const { return !jobs_.empty(); }
  bool IsSaving(uint64_t slot) const;
  void NoteOnDisk(const pb::StateId& id) { on_disk_ = id; }
  // The newest checkpoint that this command knows of.
  std::optional<pb::StateId> on_disk() const;
  absl::Duration last_duration() const { return last_duration_; }
  void set_state_bytes(uint64_t bytes) { state_bytes_ = bytes; }

 private:
  struct Job {
    std::vector<uint64_t> slots;
    bool flush = false;
    size_t failures = 0;
  };

  void QueueStepsToKeep();
  void StartFlush();
  void Add(Job job);
  void StartFirst();
  void Finish(const pb::HelperReply& reply);
  void Answer(const Job& job, const pb::SaveResult& result);
  void RecordSuccess(const pb::HelperReply& reply, bool advanced);
  void WatchOtherMachines(const std::string& waits_for);
  bool RetryLater(const pb::HelperReply& reply);

  Surroundings& around_;
  const RunContext& run_;
  EventSink& events_;
  const HeldSlots& slots_;
  Callbacks callbacks_;

  std::deque<Job> jobs_;  // The first is under way.
  HelperCall helper_;
  EventLoop::Watch retry_;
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
