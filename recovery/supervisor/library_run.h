// What outlives the attempts of a run that uses the library: its snapshots, how far it has
// come, and the terms on which the next worker resumes.
#pragma once

#include <cstdint>
#include <optional>

#include "proto/corruption.h"
#include "recovery/storage/mirror_scheduler.h"
#include "recovery/storage/rescuer.h"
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
             EventSink& events, MirrorScheduler& mirror);

  // `worker` must live until EndAttempt.
  void BeginAttempt(Worker& worker, const Terms& terms);
  // Returns whether the attempt got beyond every one before it.
  bool EndAttempt();
  // The next restore completes the recovery from a fault seen then.
  void NoteFault(int64_t seen_ns);
  void NotePredecessorGone();
  // --resume-step is meant for another run.
  void IgnoreResumeStep() { resume_step_done_ = true; }

  void SendPlan(Connection& connection);
  void NoteRestored(const Connection& connection);
  void NoteFinished(const pb::FromWorker::Finished& finished);
  void NoteUndone(const pb::Fault& told);
  int undone() const { return undone_; }
  // Returns whether they are too many now.
  bool CountCorruption() { return ++corruptions_ >= kMostCorruptions; }
  // For a stop: while the worker is held up in a step, has its newest snapshot written.
  void SaveWhileHeldUp();
  void StartLineage(const pb::Fork& fork, const Done& done);

  // For a run that the program has left: has its state written and mirrored, and lets go of its
  // slots. After an error it still has them.
  void PutAway(const Done& done);

  // Leaves the state on disk, and takes no more memory of that kind. Needs every worker gone, and
  // runs the loop.
  void GiveUpMemory(pb::FailureKind kind);
  // For a next worker that may not go on from the rescued state, and would lose it. Runs the loop.
  void PutRescuedOnDisk();
  void DistrustGpu();
  // It runs the loop.
  absl::Status SkipStep(int64_t step);
  int skips_left() const;

  bool has_state() const;
  bool trained_on_gpu() const { return trained_on_gpu_; }
  bool goes_back() const { return run_.options().has_resume_step() && !resume_step_done_; }
  int64_t furthest_step() const { return furthest_step_; }
  // If its loop has ended since its last restore.
  const std::optional<pb::FromWorker::Finished>& finished() const { return finished_; }
  HeldSlots& slots() { return slots_; }
  Saver& saver() { return saver_; }
  Rescuer& rescuer() { return rescuer_; }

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
  Rescuer rescuer_;

  Worker* worker_ = nullptr;
  Terms terms_;
  int64_t furthest_step_ = 0;  // Without the attempt under way.
  bool fault_ahead_ = false;
  std::optional<int64_t> fault_seen_ns_;
  std::optional<pb::FromWorker::Finished> finished_;
  bool nothing_to_resume_ = false;  // A worker has found that out.
  bool resume_step_done_ = false;
  bool trained_on_gpu_ = false;
  bool no_device_slots_ = false;
  bool no_host_slots_ = false;
  bool gpu_distrusted_ = false;
  // For the next Plan, from the last attempt.
  int corruptions_ = 0;
  int undone_ = 0;  // Those of them that needed no restart.
  pb::Recheck recheck_;
  bool verify_first_ = false;
  int64_t credit_ns_ = 0;
  int64_t write_ns_ = 0;
  std::optional<int64_t> recorded_step_;
  EventLoop::Watch next_progress_;
  EventLoop::Watch next_look_;
};

}  // namespace relight
