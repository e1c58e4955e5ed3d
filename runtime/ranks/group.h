// The ranks of a job, and how they agree: through the trainer's own collective.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "relight/relight.h"

namespace relight {

// All ranks must make the same calls in the same order. A collective that fails ends the process
// with a report.
class Group {
 public:
  Group() = default;  // Of this process alone.
  static absl::StatusOr<Group> From(const relight_run_options& options);

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool several() const { return size_ > 1; }
  bool leads() const { return rank_ == leader_; }
  // By this group and the launcher's variables.
  int MostMachines() const;

  void Minimum(absl::Span<int64_t> values) const;
  // The lowest rank for which `holds` does, or size().
  int First(bool holds) const;
  // Gives every rank the leader's values.
  void Share(absl::Span<int64_t> values) const;
  int64_t FromLeader(int64_t own) const;
  // An error on one rank becomes an error on all, of the same kind.
  absl::Status AllOk(absl::Status own) const;

  // Makes the lowest `eligible` rank the leader. False if there is none.
  bool Elect(bool eligible);

 private:
  relight_minimum_fn minimum_ = nullptr;
  void* user_ = nullptr;
  int rank_ = 0;
  int size_ = 1;
  int leader_ = 0;
};

}  // namespace relight
