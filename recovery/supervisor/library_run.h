// What outlives the attempts of a program that uses the library: its snapshots, how far it has
// come, and the terms on which the next worker resumes.
#pragma once

#include <cstdint>
#include <optional>

#include "recovery/storage/mirror_scheduler.h"
#include "recovery/storage/saver.h"
#include "recovery/workers/worker.h"

namespace relight {

// For the loop's thread.
class LibraryRun {
 public:
  // For one attempt's Plan.
  struct Terms {
    std::optional<int64_t> older_than;
    std::optional<int64_t> diagnose_until;
    bool predecessor_alive = false;
  };

  LibraryRun(EventLoop& loop, Console& console, StopRequest& stop, RunContext& run,
             EventSink& events, MirrorScheduler& mirror, bool in_use);

  // Whether the command uses the library at all. Until a worker says so, it may not be known.
  bool in_use() const { return in_use_ && !unprotected_; }
  void NoteInUse() { in_use_ = true; }
  // While an unedited script trains without protection, the command counts as a script.
  void set_unprotected(bool unprotected) { unprotected_ = unprotected; }

  // `worker` must live until EndAttempt.
  void BeginAttempt(Worker& worker, const Terms& terms);
  // Returns whether the attempt got beyond every one before it.
  bool EndAttempt();
  // The next restore completes the recovery from a fault seen then.
  void NoteFault(int64_t seen_ns);
  void NotePredecessorGone();

  void SendPlan(Connection& connection);
  void NoteRestored(const Connection& connection);
  void NoteFinished(const pb::FromWorker::Finished& finished);
  // For a stop: while the worker is held up in a step, has its newest snapshot written.
  void SaveWhileHeldUp();
  void StartLineage(const pb::Fork& fork, const Done& done);

  // Leaves the state on disk, and takes no more memory of that kind. Needs every worker gone, and
  // runs the loop.
  void GiveUpMemory(pb::FailureKind kind);
  void DistrustGpu();
  // It runs the loop.
  absl::Status SkipStep(int64_t step);
  int skips_left() const;

  bool has_state() const;
  int64_t furthest_step() const { return furthest_step_; }
  // Of the last attempt, if its loop has ended.
  const std::optional<pb::FromWorker::Finished>& finished() const { return finished_; }
  HeldSlots& slots() { return slots_; }
  Saver& saver() { return saver_; }

 private:
  bool FaultIsAhead() const;
  void RecordRestore(const pb::FromWorker::Restored& restored);
  void RecordProgress();
  void RecordProgressAfter(absl::Duration wait);
  void LetWorkerWrite();
  void TellSaved(int rank, const pb::ToWorker::Saved& saved);
  void TellDiskIdle(const pb::ToWorker::DiskIdle& idle);

  EventLoop& loop_;
  Console& console_;
  RunContext& run_;
  EventSink& events_;
  MirrorScheduler& mirror_;
  HeldSlots slots_;
  Saver saver_;

  bool in_use_;
  bool unprotected_ = false;
  Worker* worker_ = nullptr;
  Terms terms_;
  int64_t furthest_step_ = 0;  // Without the attempt under way.
  bool fault_ahead_ = false;
  std::optional<int64_t> fault_seen_ns_;
  std::optional<pb::FromWorker::Finished> finished_;
  bool nothing_to_resume_ = false;  // A worker has found that out.
  bool resume_step_done_ = false;
  bool no_device_slots_ = false;
  bool no_host_slots_ = false;
  std::optional<int64_t> recorded_step_;
  EventLoop::Watch next_progress_;
  EventLoop::Watch next_look_;
};

}  // namespace relight
