// Has snapshots written to disk, one job at a time and in the background.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "recovery/supervisor/errand.h"
#include "recovery/supervisor/run_directory.h"
#include "recovery/supervisor/slots.h"

namespace relight {

class Saver {
 public:
  struct Callbacks {
    std::function<bool()> may_prune;
    std::function<void(const pb::ToWorker::Saved&)> on_slot_free;
    std::function<void()> on_new_checkpoint;
  };

  Saver(Surroundings& around, const Invocation& invocation, const RunDirectory& run,
        Recorder& recorder, const Slots& slots, Callbacks callbacks);

  // Slot 0 stands for a checkpoint that the worker wrote itself.
  void Save(uint64_t slot);
  // Saves the newest state that any slot holds, unless the disk has it.
  void StartLanding();
  // The same, for when no worker is left, and waits. An error has exit code 74.
  absl::Status Land();

  bool IsSaving(uint64_t slot) const;
  void NoteOnDisk(const pb::StateId& id) { on_disk_ = id; }
  // The newest checkpoint that this command knows of.
  std::optional<pb::StateId> on_disk() const;
  absl::Duration last_duration() const { return last_duration_; }
  void set_state_bytes(uint64_t bytes) { state_bytes_ = bytes; }

 private:
  struct Job {
    std::vector<uint64_t> slots;
    size_t failures = 0;
  };

  void Add(std::vector<uint64_t> slots);
  void StartFirst();
  void Finish(const pb::ErrandReply& reply);
  void RecordSuccess(const pb::ErrandReply& reply);
  bool RetryLater(const pb::ErrandReply& reply);

  Surroundings& around_;
  const Invocation& invocation_;
  const RunDirectory& run_;
  Recorder& recorder_;
  const Slots& slots_;
  Callbacks callbacks_;

  std::deque<Job> jobs_;  // The first is under way.
  Errand errand_;
  EventLoop::Watch retry_;
  std::optional<pb::StateId> on_disk_;
  std::string last_error_;
  absl::Duration last_duration_;
  uint64_t state_bytes_ = 0;
};

}  // namespace relight
