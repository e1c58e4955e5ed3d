#include "runtime/run/frozen_set.h"

#include "base/message.h"
#include "base/status_macros.h"
#include "runtime/link/heartbeat.h"
#include "runtime/state/transfer.h"
#include "runtime/state/view_source.h"
#include "runtime/tiers/file_size_limit.h"

namespace relight {
namespace {

constexpr int64_t kRetryNs = 30'000'000'000;

}  // namespace

absl::StatusOr<uint64_t> FrozenSet::Id(Device& device) {
  if (known_version_ == tracked_.frozen_version()) return id_;
  RETURN_IF_ERROR(device.Synchronize());
  ASSIGN_OR_RETURN(id_, DigestOf(device.gpu(), tracked_.frozen()));
  known_version_ = tracked_.frozen_version();
  return id_;
}

absl::Status FrozenSet::Save(Device& device, Board& board, bool last_chance) {
  ASSIGN_OR_RETURN(const uint64_t id, Id(device));
  if (id == 0 || id == saved_id_) return absl::OkStatus();
  if (!last_chance && MonotonicNanos() < retry_ns_) return absl::OkStatus();

  if (!store_.HasFrozen(id)) {
    // Not in the background: until it is on disk, no later state could be landed.
    const SavingPhase saving(board);
    StateView view = tracked_.frozen();
    ASSIGN_OR_RETURN(const std::vector<Scan> scans, ScanView(device.gpu(), view));
    for (int i = 0; i < view.size(); ++i) view.regions[i].sum = scans[i].sum;
    const SurviveFileSizeLimit survive;
    ViewSource source(view, device.gpu());
    if (const absl::Status saved = store_.SaveFrozen(id, view.state, source); !saved.ok()) {
      Say("warning: could not write the frozen entries: ", saved.message());
      retry_ns_ = MonotonicNanos() + kRetryNs;
      return absl::OkStatus();
    }
  }
  saved_id_ = id;
  return absl::OkStatus();
}

}  // namespace relight
