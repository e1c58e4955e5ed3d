// A place for one snapshot, which the supervisor holds too.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/snapshot/shared_memory.h"
#include "checkpoint/snapshot/slot_layout.h"
#include "proto/control.pb.h"
#include "runtime/cuda/memory/exported_memory.h"
#include "runtime/cuda/memory/pin.h"
#include "runtime/state/view.h"

namespace relight {

// The GPU memory of the device tier. Several slots take turns in one buffer, so that a host that
// runs ahead can describe the next snapshots while the GPU still holds an earlier one.
struct DeviceBuffer {
  DeviceBuffer(uint64_t number, absl::StatusOr<std::unique_ptr<ExportedMemory>> mapped)
      : number(number), memory(std::move(mapped)), bytes(memory.ok() ? (*memory)->size() : 0) {}

  uint64_t number;
  absl::StatusOr<std::unique_ptr<ExportedMemory>> memory;
  uint64_t bytes;  // 0 if it could not be mapped.
  bool rescued = false;
};

// For the training thread. The background thread may use one that is leased for it.
class Slot {
 public:
  enum Content {
    kEmpty,
    kQueued,   // The GPU has yet to commit it.
    kFilling,  // By the background thread, which changes the label.
    kGood,
  };
  struct EndLease {
    void operator()(Slot* slot) const { --slot->leases_; }
  };

  // `buffer` is null in the host tier.
  Slot(uint64_t id, SharedMemory memory, std::shared_ptr<DeviceBuffer> buffer);

  uint64_t id() const { return id_; }
  pb::Tier tier() const { return buffer_ != nullptr ? pb::DEVICE : pb::HOST; }
  bool rescued() const { return buffer_ != nullptr && buffer_->rescued; }
  DeviceBuffer* buffer() const { return buffer_.get(); }
  // The GPU that the buffer is on, if it is mapped.
  Gpu* gpu() const { return buffer_ && buffer_->bytes > 0 ? &(*buffer_->memory)->gpu() : nullptr; }
  char* data() const { return memory_.data(); }
  SlotHeader& header() const { return *reinterpret_cast<SlotHeader*>(data()); }
  const Pin& pin() const { return pin_; }
  SlotLayout LayoutFor(const SnapshotSize& size) const { return {size, buffer_ != nullptr}; }
  Content content() const { return content_; }
  bool good() const { return content_ == kGood; }
  bool leased() const { return leases_ > 0; }

  // Nothing fits in a slot that is retired, or whose GPU memory could not be mapped.
  bool Fits(const SnapshotSize& size) const;
  void Retire() { retired_ = true; }

  // Touches the pages, and pins them if there is a GPU. Slow, and keeps the contents. Between two
  // pieces of the pin, `pause` is told how long the first took.
  bool IsPrepared(const SnapshotSize& size, const Gpu* gpu) const;
  absl::Status Prepare(const SnapshotSize& size, Gpu* gpu, const std::function<bool()>& go_on,
                       const std::function<void(double seconds)>& pause = nullptr);

  // Takes the mark away, and then writes a new label. Fills in the label's offsets and checksum.
  void Relabel(SlotHeader::Label label);
  void Unmark() { __atomic_store_n(&header().commit.mark, 0, __ATOMIC_SEQ_CST); }
  bool IsMarked() const;
  // Aborted if no mark will come.
  absl::Status AwaitMark(const std::function<bool()>& go_on) const;
  // From a device slot into this prepared host slot, which it marks. The sums go along unchecked.
  absl::Status CopyFrom(const Slot& from, Gpu& gpu);
  // The flag of a snapshot that is meant for a checkpoint, and the only record of that.
  void SetAwaitsSave(bool awaits);
  bool AwaitsSave() const;

  // From this process's own copy of the label, which a wild write is unlikely to reach.
  const SlotHeader::Label& label() const { return label_; }
  pb::StateId state() const { return StateOf(label_); }
  SnapshotSize size() const;
  uint64_t bytes() const {
    return label_.device_bytes + label_.host_bytes + (rescued() ? buffer_->bytes : 0);
  }

  // The committed snapshot, with the sums that its bytes must have. DataLoss if there is none.
  absl::StatusOr<StateView> View() const;
  // "the device snapshot of step 120"
  std::string Name() const;
  // For the journal: what taking it cost.
  pb::FromWorker Timing(double seconds, int64_t every_steps) const;

 private:
  friend class SlotTable;

  Content content_ = kEmpty;
  int leases_ = 0;
  std::atomic<uint64_t> ended_ticket_ = 0;  // Its mark is there, or will never come.

  uint64_t id_;
  SharedMemory memory_;
  std::shared_ptr<DeviceBuffer> buffer_;
  SlotHeader::Label label_{};
  uint64_t touched_bytes_ = 0;
  bool retired_ = false;
  Pin pin_;
};

using Slots = std::vector<std::unique_ptr<Slot>>;

// Shared memory for a slot, with room for blobs to grow.
absl::StatusOr<SharedMemory> MakeSlotMemory(const SlotLayout& layout);

// Maps the slots of a Plan or a SaveJob. `gpu` is the one that trains, or null.
absl::StatusOr<Slots> AdoptSlots(const google::protobuf::RepeatedPtrField<pb::Slot>& described,
                                 std::vector<UniqueFd> descriptors, Gpu* gpu);

// Those with a good snapshot that `history` has not abandoned, newest first. Of two with one state,
// that of `preferred` comes first.
std::vector<Slot*> NewestFirst(const Slots& slots, const pb::History& history, pb::Tier preferred);

}  // namespace relight
