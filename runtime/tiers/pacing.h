// Keeps snapshots, boundary records and checkpoints within --overhead-percent. No I/O and no clock
// of its own.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "checkpoint/snapshot/slot_layout.h"
#include "proto/control.pb.h"
#include "runtime/tiers/budget.h"
#include "runtime/tiers/interval.h"

namespace relight {

// What takes long is paid for in advance. An interval that the user has set is never overruled. For
// the training thread.
class Pacing {
 public:
  Pacing(const pb::Options& options, const pb::ToWorker::Plan& plan, int64_t first_step);

  struct Boundary {
    int64_t step = 0;
    int64_t now_ns = 0;
    int64_t last_checkpoint_ns = 0;
    SnapshotSize size;
    pb::Tier tier = pb::HOST;  // The first that has room.
    bool update_is_coming = false;
    bool follows_update = false;
    bool step_follows = false;  // So a snapshot can overlap it.
    double update_seconds = 0;  // From one to the next; 0 if unknown.
    bool can_record = false;
  };
  // Whether the budget allows a snapshot, and whether the interval asks for one too.
  bool Affords(const Boundary& at) const;
  bool SnapshotIsDue(const Boundary& at) const;
  // For one that the Schedule asks for.
  bool AllowsCheckpoint(const Boundary& at) const;
  bool RecordIsDue(const Boundary& at) const;
  // Whether a record is wanted for the sake of what it measures.
  bool LacksMeasures(const Boundary& at) const;
  // How long training would wait for a checkpoint with no slot.
  double WriteSeconds(const SnapshotSize& size) const;

  // In seconds, as they were last seen. Before that, the size gives an estimate.
  struct Measures {
    std::optional<double> link_rate;
    std::optional<double> before_update;  // The part of a step that a copy can hide behind.
    std::optional<double> write;
  };
  void NoteRecord(int64_t now_ns, double seconds);
  Measures measures;
  Interval interval;
  Budget budget;
  // A rescued state is nowhere else, so it gets a record before the cost of one is known.
  bool was_rescued = false;

 private:
  double SnapshotSeconds(const Boundary& at, bool overlapped) const;
  double NextSnapshotSeconds(const Boundary& at) const;
  bool CheckpointClaims(const Boundary& at) const;
  bool WaitsForUpdate(const Boundary& at) const;
  bool RecordsPay(const Boundary& at) const;

  // One slow record, as a process's first is, must not end them.
  double RecordSeconds() const;

  std::deque<double> record_seconds_;
  int64_t last_record_ns_ = 0;
  const int64_t fixed_every_;
  const bool fixed_checkpoints_;
  const double share_;
};

}  // namespace relight
