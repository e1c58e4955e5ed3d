#include "runtime/cuda/memory/pointers.h"

#include <iterator>

#include "base/status_macros.h"
#include "runtime/cuda/health.h"

namespace relight {

absl::StatusOr<PointerInfo> Locate(const void* pointer) {
  PointerInfo info;
  if (!DriverIsLoaded()) return info;
  RETURN_IF_ERROR(OpenDriver());

  unsigned type = 0;
  unsigned managed = 0;
  CUdeviceptr start = 0;
  size_t size = 0;
  CUpointer_attribute attributes[] = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_CONTEXT,
      CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  void* values[] = {&type, &managed, &info.ordinal, &info.context, &start, &size};
  const CUresult result =
      cu().cuPointerGetAttributes(std::size(attributes), attributes, values, Address(pointer));
  // A driver that has not started, or found no GPU, has handed out no memory.
  if (result != CUDA_SUCCESS) {
    CheckDriverCall(result, "cuPointerGetAttributes").IgnoreError();
    return PointerInfo();
  }

  if (type == CU_MEMORYTYPE_HOST) info.kind = PointerInfo::kPinned;
  if (type == CU_MEMORYTYPE_DEVICE) info.kind = PointerInfo::kDevice;
  if (managed != 0) info.kind = PointerInfo::kManaged;
  // Memory without a context is mapped from pieces, which a tensor may span.
  if (info.on_gpu() && info.context != nullptr && Address(pointer) - start < size) {
    info.bytes_left = size - (Address(pointer) - start);
    info.allocation = start;
  }
  return info;
}

}  // namespace relight
