// The seam between a run and what it trains on.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "checkpoint/snapshot/slot_records.h"
#include "proto/progress/shared_progress.h"
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/memory/pin.h"
#include "runtime/state/view.h"

namespace relight {

// Finishes a snapshot whose host entries are in place: copies the GPU's, and commits.
struct SnapshotOrder {
  const StateView& state;
  uint64_t version;  // Of `state`.
  uint64_t ticket;

  // In the slot's shared memory, which `pin` covers on a GPU.
  const Pin& pin;
  Commit* commit;
  EntryRecord* records;

  char* device_area;
  bool device_area_on_gpu;
  CUdeviceptr outdated_mark;  // Of the snapshot that `device_area` held; or 0.

  // What becomes of the late entries. Unless they are copied at once, the slot is in host memory.
  enum Late {
    kCopied,
    // Beside training. BeforeUpdate commits the snapshot if they have not changed by then.
    kOverlapped,
    kSummed,   // They stay where they are, for a boundary record.
    kChecked,  // Likewise, and BeforeUpdate finds those that have changed.
  };
  Late late;

  bool awaits_update() const { return late == kOverlapped || late == kChecked; }
};

// For the training thread. No method returns once it has found the context dead.
class Device {
 public:
  virtual ~Device() = default;

  virtual Gpu* gpu() = 0;  // Null on the CPU.
  virtual void AddStream(void* stream) = 0;

  // While the training stream is being captured into a graph, call none of the methods below.
  virtual bool Capturing() = 0;

  // Waits for the training streams, and for the snapshots queued on them.
  virtual absl::Status Synchronize() = 0;

  // Sets the SharedProgress's steps_done once the work queued so far is done.
  virtual absl::Status MarkStepsDone(int64_t steps) = 0;

  // Not while another awaits the update.
  virtual absl::Status QueueSnapshot(const SnapshotOrder& order) = 0;
  // Each ends the snapshot that awaits the update, if any, and holds training until then.
  virtual absl::Status BeforeUpdate() { return absl::OkStatus(); }
  virtual absl::Status AbandonOverlap() { return absl::OkStatus(); }
  // For the end, when the trainer's streams may be gone: queues no more for it.
  virtual void ForgetOverlap() {}
  virtual bool AwaitsUpdate() const { return false; }
  // Whether it reads memory that the trainer could unmap with no wait for the GPU.
  virtual bool ReadsUnguardedMemory() const { return false; }

  // Causes the real thing: illegal_address, illegal_instruction, misaligned_address, device_assert,
  // oom or hang.
  virtual absl::Status Inject(std::string_view kind) = 0;

  virtual void LoopEnded() {}
};

// A real SIGSEGV.
void WriteToUnmappedMemory();

std::unique_ptr<Device> MakeCpuDevice(SharedProgress& progress);
absl::StatusOr<std::unique_ptr<Device>> MakeCudaDevice(Gpu& gpu, CUstream stream,
                                                       SharedProgress& progress);

}  // namespace relight
