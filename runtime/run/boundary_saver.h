// What is saved at a boundary, and whether the run stops there: one algorithm for a lone rank, and
// one for a rank of several.
#pragma once

#include <memory>
#include <optional>

#include "runtime/tiers/tiers.h"

namespace relight {

struct BoundaryRequest {
  bool may_commit = false;
  bool overlap = false;  // BeforeUpdate will be called before tracked state changes.
  bool save = false;     // The trainer has asked for a checkpoint.
  bool is_best = false;  // By --keep-best.
};

// For the training thread.
class BoundarySaver {
 public:
  BoundarySaver(const Tiers::Parts& parts, const pb::ToWorker::Plan& plan, Slots adopted,
                const Start& start)
      : parts_(parts), tiers_(parts, plan, std::move(adopted), start) {}
  virtual ~BoundarySaver() = default;

  // Gives the signal, or 0 for --stop-at-step, if the run stops here. Its last state is then safe.
  virtual absl::StatusOr<std::optional<int>> AtBoundary(pb::State& heading,
                                                        const BoundaryRequest& request) = 0;
  // Makes the last state safe, and gives the stop signal that has come, or 0.
  virtual absl::StatusOr<int> AtEnd(pb::State& heading, bool may_commit) = 0;
  void ForgetAbandoned() { tiers_.ForgetAbandoned(); }
  void FreeGpuMemory() { tiers_.FreeGpuMemory(); }

 protected:
  bool IsStopStep(int64_t step) const {
    return parts_.options.has_stop_at_step() && step >= parts_.options.stop_at_step();
  }
  absl::Status SaveLast(pb::State& heading) {
    return heading.left_early() ? tiers_.SaveLeftEarly(heading)
                                : tiers_.SnapshotFinalState(heading);
  }

  const Tiers::Parts parts_;
  Tiers tiers_;
};

std::unique_ptr<BoundarySaver> MakeBoundarySaver(const Tiers::Parts& parts,
                                                 const pb::ToWorker::Plan& plan, Slots adopted,
                                                 Start start);

}  // namespace relight
