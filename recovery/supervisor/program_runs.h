// The runs of one command, which its program opens one after another.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "checkpoint/directory/run_order.h"
#include "recovery/supervisor/supervised_run.h"

namespace relight {

// One run is current: the one that a worker resumed last. A run that the program has left is put
// away. The one that a fault cut short keeps its slots and its lock, while a restart
// passes the earlier ones again. For the loop's thread.
class ProgramRuns {
 public:
  ProgramRuns(EventLoop& loop, Console& console, FileThread& files, StopRequest& stop,
              const Invocation& invocation, EventHook& hook);

  SupervisedRun& current() { return runs_[current_]; }
  const SupervisedRun& current() const { return runs_[current_]; }
  // The last may not have been opened. References to them stay good.
  std::deque<SupervisedRun>& all() { return runs_; }
  // Those beside the current one that have been opened, and are still this command's.
  std::vector<SupervisedRun*> Others();
  int count() const { return order_.size(); }

  // Whether the command uses the library at all. Until a worker says so, it may not be known.
  bool uses_library() const { return uses_library_ && !unprotected_; }
  void NoteUsesLibrary() { uses_library_ = true; }
  // While an unedited script trains without protection, the command counts as a script.
  void set_unprotected(bool unprotected) { unprotected_ = unprotected; }

  // Each run's journal begins with it.
  void RecordStart(pb::Event started);

  // Finds the run that `open` means and, unless that only asks, opens it for `connection`. The
  // reply lacks the seed.
  void Open(Worker& worker, Connection& connection, const pb::FromWorker::Open& open,
            const std::function<void(absl::StatusOr<pb::ToWorker::Opened>)>& done);
  bool IsCurrent(const Connection& connection) const { return connection.run() == current_; }
  // Makes the run that `connection` has opened the current one. For the attempt's worker.
  void Enter(const Connection& connection, const Done& done);
  // The current run's loop has ended.
  void NoteOver() { order_.NoteOver(worker_->runs(), current_); }

  // `worker` must live until EndAttempt. If it is a standby that waits, this runs the loop.
  absl::Status BeginAttempt(Worker& worker, int number, const LibraryRun::Terms& terms);
  // Returns whether the attempt got further, in any run, than every one before it.
  bool EndAttempt();
  // The next attempt's terms are for the current run.
  void NoteFault(int64_t seen_ns);
  void NotePredecessorGone();
  int faults() const;

 private:
  void FindPlace(int number, const pb::PlaceRequest& request, bool with_state,
                 const std::function<void(absl::StatusOr<pb::Place>)>& done);
  void NoteOpened(int number, const pb::Place& place);
  bool IgnoresResumeStep(int number, const pb::Place& place) const;
  LibraryRun::Terms TermsOfCurrent() const;

  EventLoop& loop_;
  Console& console_;
  FileThread& files_;
  StopRequest& stop_;
  const Invocation& invocation_;
  EventHook& hook_;
  HelperCall helper_;
  RunOrder order_;
  std::deque<SupervisedRun> runs_;  // By their numbers in `order_`. Never empty.
  int current_ = 0;
  bool uses_library_;
  bool unprotected_ = false;
  pb::Event started_;
  int faulted_ = 0;
  int faults_ = 0;

  // Of the attempt under way.
  Worker* worker_ = nullptr;
  int attempt_ = 0;
  LibraryRun::Terms terms_;
  std::set<int> entered_;
  bool progressed_ = false;
};

}  // namespace relight
