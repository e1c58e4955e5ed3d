#include "runtime/run/exit_check.h"

#include <vector>

#include "runtime/cuda/health.h"
#include "runtime/state/liveness.h"
#include "runtime/state/transfer.h"
#include "runtime/tiers/snapshotter.h"

namespace relight {

void ReportIfNonFinite(TrackedState& tracked, Gpu* gpu, int64_t step, bool may_call_trainer) {
  if (gpu != nullptr) {
    if (!gpu->exists()) return;
    const auto use = gpu->Use();
    if (!CU(cuCtxSynchronize()).ok()) return;
  }
  if (may_call_trainer && !(tracked.Refresh().ok() && tracked.GatherScanned().ok())) return;
  const StateView& view = tracked.changing();
  std::vector<Move> looks(view.size());
  for (int i = 0; i < view.size(); ++i) {
    const bool is_current = may_call_trainer || view.state.entries(i).kind() != pb::Entry::BLOB;
    const Region& region = view.regions[i];
    if (region.watched && is_current && IsMapped(region)) looks[i].from = region;
  }
  const std::vector<Scan> scans = CopyAndScan(gpu, looks).value_or(std::vector<Scan>());
  for (size_t i = 0; i < scans.size(); ++i) {
    if (scans[i].non_finite != 0) ReportNonFinite(view.state.entries(i).name(), step);
  }
}

}  // namespace relight
