// The trainer as its run sees it: what it tracks, the device that it trains on, and its hooks.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/run/state_checks.h"
#include "runtime/tiers/frozen_set.h"

namespace relight {

// The device is the CPU until a GPU is found, and all tracked GPU memory is on that one. For the
// training thread.
class Trainer {
 public:
  using Hook = std::function<absl::Status(int64_t step)>;

  // Describes its GPU in `heading`.
  Trainer(void* stream, Store& store, const Group& group, SharedProgress& progress,
          pb::State& heading);

  // Does nothing if it has a GPU, or if there is no telling yet which.
  absl::Status FindGpu(const PointerInfo* first_tensor = nullptr);
  void AddStream(void* stream);
  absl::Status Track(const relight_tensor& tensor);
  absl::Status TrackBlob(std::string_view name, const BlobCallbacks& callbacks);
  void OnRestore(Hook hook) { on_restore_.push_back(std::move(hook)); }
  void OnSkip(Hook hook) { on_skip_.push_back(std::move(hook)); }
  void OnTrimCache(Hook hook) { trim_cache_ = std::move(hook); }
  const Hook& trim_cache() const { return trim_cache_; }
  absl::StatusOr<uint64_t> Digest();
  // After it, all tracked bytes can be read, and nothing is queued on them.
  absl::Status Gather();

  absl::Status BeforeUpdate();
  void Announce() { announces_updates_ = true; }
  // Whether BeforeUpdate was called since the last time that this was.
  bool TakeAnnouncement() { return std::exchange(announces_updates_, false); }

  // Around a restore. `step` is nothing if no state was loaded.
  absl::Status BeforeLoad();
  absl::Status AfterLoad(std::optional<int64_t> step);
  absl::Status Skip(int64_t step);
  // Reports a fault of `step` if an entry that was finite is no longer.
  absl::Status CheckFinite(int64_t step);
  // Causes a real fault, of a kind that --inject takes. May not return.
  absl::Status Inject(std::string_view kind);
  // A `flip` waits until here, since the step could round it away.
  absl::Status EndStep() { return std::exchange(flips_, false) ? FlipBit() : absl::OkStatus(); }

  TrackedState& tracked() { return tracked_; }
  FrozenSet& frozen() { return frozen_; }
  StateChecks& checks() { return checks_; }
  const std::unique_ptr<Device>& device() const { return device_; }
  Gpu* gpu() const { return device_->gpu(); }

 private:
  // After it, tracked memory is up to date and nothing is queued on it.
  absl::Status Quiesce();
  absl::Status WriteNan();
  absl::Status FlipBit();

  const Group& group_;
  SharedProgress& progress_;
  pb::State& heading_;
  TrackedState tracked_;
  FrozenSet frozen_;
  StateChecks checks_{tracked_};
  std::unique_ptr<Device> device_;
  CUstream stream_;
  std::vector<void*> other_streams_;
  std::vector<Hook> on_restore_;
  std::vector<Hook> on_skip_;
  Hook trim_cache_;
  bool announces_updates_ = false;
  bool flips_ = false;
};

}  // namespace relight
