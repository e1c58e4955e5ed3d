// Lets a checkpoint's bytes pass between its file's buffers and a GPU with no copy by the CPU.
#pragma once

#include "checkpoint/fs/staging.h"
#include "runtime/cuda/gpu.h"

namespace relight {

// For copies that are queued on `stream`. A buffer waits for them before it goes.
class GpuStaging final : public Staging {
 public:
  GpuStaging(Gpu& gpu, CUstream stream) : gpu_(gpu), stream_(stream) {}

  absl::StatusOr<AlignedBuffer> Allocate(size_t bytes) override;
  absl::Status Await() override;

 private:
  Gpu& gpu_;
  CUstream stream_;
};

}  // namespace relight
