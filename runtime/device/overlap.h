// The late entries of one snapshot, from its boundary to the trainer's update.
#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "runtime/device/device.h"

namespace relight {

// If the order says so, a thread of its own copies them on the side stream. For the training
// thread, with the context current.
class Overlap {
 public:
  Overlap(Gpu& gpu, const SnapshotOrder& order);
  Overlap(const Overlap&) = delete;
  Overlap& operator=(const Overlap&) = delete;
  // Queues no more copies.
  ~Overlap();

  // False if the trainer has freed one of them.
  bool AreAllocated() const;
  // Returns once all copies are queued, or one could not be.
  bool AwaitQueued();

  // cudaFree waits for the GPU, but unmapping a piece of memory does not.
  bool unguarded() const { return unguarded_; }
  const std::vector<Span>& spans() const { return spans_; }

  const CUdeviceptr records;
  const CUdeviceptr commit;
  const uint64_t ticket;

 private:
  std::vector<Span> spans_;
  bool unguarded_ = false;
  std::atomic<bool> given_up_ = false;
  absl::Status queued_;
  std::thread thread_;
};

}  // namespace relight
