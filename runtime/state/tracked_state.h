// What the trainer has asked Relight to keep.
#pragma once

#include <functional>
#include <list>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "checkpoint/snapshot/slot_layout.h"
#include "relight/relight.h"
#include "runtime/cuda/memory/pointers.h"
#include "runtime/state/view.h"

namespace relight {

struct BlobCallbacks {
  relight_save_fn save = nullptr;
  relight_load_fn load = nullptr;
  void* user = nullptr;
};

// Misuse is an error with kind kMisuse. Views hold only entries, and last until the next change.
// For the training thread.
class TrackedState {
 public:
  absl::Status Track(const relight_tensor& tensor, const PointerInfo& where);
  absl::Status TrackBlob(std::string_view name, const BlobCallbacks& callbacks);
  absl::Status Untrack(std::string_view name);
  // Has an entry's bytes scanned as numbers of `dtype`, whatever they are stored as.
  absl::Status ScanAs(std::string_view name, pb::DType dtype);

  bool Has(std::string_view name) const { return by_name_.contains(name); }
  const Region* Find(std::string_view name) const;  // Null if it is not tracked.
  size_t count() const { return items_.size(); }

  // Makes a frozen entry an ordinary one for good, however it is tracked later.
  void Thaw(std::string_view name, bool watched);
  // Whether the trainer said that it is frozen, and not only that it may be.
  bool IsDeclaredFrozen(std::string_view name) const;

  // Lets the trainer bring what is tracked up to date. Call it before tracked memory is used.
  absl::Status Refresh();
  void OnRefresh(std::function<absl::Status()> hook) { on_refresh_.push_back(std::move(hook)); }
  bool refreshes() const { return !on_refresh_.empty(); }

  // All but the frozen entries. Its blobs are empty until Gather.
  const StateView& changing();
  const StateView& frozen();

  // Asks each blob for its bytes, and lays `changing` out for a snapshot.
  absl::Status Gather();
  // Asks only the blobs that are scanned.
  absl::Status GatherScanned();
  const SnapshotSize& size() const { return size_; }  // Without state_bytes.
  // The late entries come last in the device area, and begin here.
  uint64_t late_offset() const { return late_offset_; }
  // From the next Gather on, an entry of this name is never late again.
  void NoteEarlyChange(const std::string& name) { early_.insert(name); }

  absl::Status LoadBlob(std::string_view name, std::string_view bytes);

  // The plain values in host memory, or nothing if they take more than `most_bytes`.
  std::optional<pb::Position::Values> CopyValues(size_t most_bytes) const;
  // Leaves out those that are no longer tracked with that size.
  void SetValues(const pb::Position::Values& values);

  // From now on, an entry of `changing` is watched for NaN and infinity, or not. One that is
  // empty has not been seen finite.
  void Watch(int entry, bool watched);

  // Whether the GPU may write tracked memory that the host reads, or the other way round.
  bool shares_memory();

  // Each rises with a change: to the entries of `changing`; to those, their addresses or what is
  // watched; to `frozen`.
  uint64_t entries_version() const { return entries_version_; }
  uint64_t version() const { return version_; }
  uint64_t frozen_version() const { return frozen_version_; }

 private:
  struct Item {
    pb::Entry entry;
    Region region;
    BlobCallbacks blob;
    std::optional<uint64_t> given_mask;  // By ScanAs.
    bool frozen = false;
    bool declared_frozen = false;
    bool shared = false;

    bool IsHostValue() const {
      return entry.kind() == pb::Entry::VALUE && !region.on_gpu && !shared && !frozen;
    }
  };

  absl::Status Put(Item item);
  void Changed(const Item& item);
  void Rebuild();
  absl::Status AskBlob(int entry);

  std::list<Item> items_;  // In the order of tracking.
  absl::flat_hash_map<std::string, std::list<Item>::iterator> by_name_;
  std::set<std::string> thawed_;
  std::set<std::string> early_;
  size_t early_laid_out_ = 0;  // How many of them the last Gather knew.
  // Untracked since the last Gather. Tracking one again goes on watching it.
  std::set<std::string> were_watched_;
  std::list<std::function<absl::Status()>> on_refresh_;
  uint64_t entries_version_ = 1;
  uint64_t version_ = 1;
  uint64_t frozen_version_ = 0;

  bool stale_ = false;
  StateView changing_;
  std::vector<Item*> changing_items_;
  StateView frozen_;
  SnapshotSize size_;
  uint64_t late_offset_ = 0;
  bool shares_memory_ = false;
};

}  // namespace relight
