// The first page of a SharedProgress, as the GPU sees it.
#pragma once

#include <cstdint>

#include "runtime/cuda/driver.h"

namespace relight {

// Pins the page that holds `word` for good, unless it is pinned already, and gives the word's
// address in the current context. 0 on failure.
inline CUdeviceptr ShareWithGpu(void* word) {
  constexpr uintptr_t kPage = 4096;
  void* page = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(word) / kPage * kPage);
  // This question has an answer for any address. compute-sanitizer would count a call that fails.
  CUpointer_attribute question = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;
  void* answer = &type;
  cu().cuPointerGetAttributes(1, &question, &answer, Address(page));
  if (type != CU_MEMORYTYPE_HOST)
    cu().cuMemHostRegister(page, kPage, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  CUdeviceptr address = 0;
  if (cu().cuMemHostGetDevicePointer(&address, page, 0) != CUDA_SUCCESS) return 0;
  return address + (Address(word) - Address(page));
}

}  // namespace relight
