// What kind of memory a trainer's pointer is in.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "runtime/cuda/driver.h"

namespace relight {

struct PointerInfo {
  enum Kind { kHost, kPinned, kManaged, kDevice };
  Kind kind = kHost;
  int ordinal = 0;
  CUcontext context = nullptr;       // Null for memory that belongs to none.
  uint64_t bytes_left = UINT64_MAX;  // To the end of its allocation, where that is known.
  CUdeviceptr allocation = 0;        // Where that begins.

  bool on_gpu() const { return kind == kManaged || kind == kDevice; }
};

// Never loads or starts the driver.
absl::StatusOr<PointerInfo> Locate(const void* pointer);

}  // namespace relight
