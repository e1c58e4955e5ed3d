#include "runtime/state/gpu_staging.h"

#include <memory>
#include <utility>

#include "base/status_macros.h"
#include "runtime/cuda/health.h"
#include "runtime/cuda/memory/pin.h"

namespace relight {
namespace {

struct PinnedBuffer {
  PinnedBuffer(GpuStaging staging, AlignedBuffer memory)
      : staging(std::move(staging)), memory(std::move(memory)) {}
  ~PinnedBuffer() { staging.Await().IgnoreError(); }  // After an error, copies may be under way.

  GpuStaging staging;
  AlignedBuffer memory;
  Pin pin;
};

}  // namespace

absl::StatusOr<AlignedBuffer> GpuStaging::Allocate(size_t bytes) {
  ASSIGN_OR_RETURN(AlignedBuffer memory, AllocateAligned(bytes));
  const auto buffer = std::make_shared<PinnedBuffer>(*this, std::move(memory));
  char* data = buffer->memory.get();
  // Only for speed: the copies also work on memory that cannot be pinned.
  buffer->pin.Cover(gpu_, data, bytes, [] { return true; }).IgnoreError();
  return AlignedBuffer(buffer, data);
}

absl::Status GpuStaging::Await() {
  const auto use = gpu_.Use();
  return CU(cuStreamSynchronize(stream_));
}

}  // namespace relight
