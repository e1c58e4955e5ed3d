#include "runtime/run/exit_check.h"

#include <algorithm>
#include <vector>

#include "checkpoint/format/entries.h"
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
    Region region = view.regions[i];
    if (!region.watched || !is_current || !IsMapped(region)) continue;
    // If it was freed, it begins with the allocator's addresses, which are NaN in short types.
    if (!may_call_trainer && !region.on_gpu && DTypeSize(view.state.entries(i).dtype()) < 4) {
      const uint64_t skipped = std::min<uint64_t>(region.bytes, 32);
      region.data += skipped;
      region.bytes -= skipped;
    }
    looks[i].from = region;
  }
  const std::vector<Scan> scans = CopyAndScan(gpu, looks).value_or(std::vector<Scan>());
  for (size_t i = 0; i < scans.size(); ++i) {
    if (scans[i].non_finite != 0) ReportNonFinite(view.state.entries(i).name(), step);
  }
}

}  // namespace relight
