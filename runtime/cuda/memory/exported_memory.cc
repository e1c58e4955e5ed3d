#include "runtime/cuda/memory/exported_memory.h"

#include <fcntl.h>

#include "base/status_macros.h"
#include "checkpoint/snapshot/slot_layout.h"
#include "runtime/cuda/health.h"

namespace relight {
namespace {

constexpr CUmemAllocationHandleType kByDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUmemLocation LocationOf(const Gpu& gpu) {
  CUmemLocation location{};
  location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  location.id = gpu.device();
  return location;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ExportedMemory>> ExportedMemory::Create(Gpu& gpu, uint64_t bytes,
                                                                       UniqueFd& descriptor) {
  const auto use = gpu.Use();
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = LocationOf(gpu);
  properties.requestedHandleTypes = kByDescriptor;
  size_t unit = 0;
  RETURN_IF_ERROR(
      CU(cuMemGetAllocationGranularity(&unit, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)));
  bytes = RoundUp(bytes, unit);

  CUmemGenericAllocationHandle handle = 0;
  RETURN_IF_ERROR(CU(cuMemCreate(&handle, bytes, &properties, 0)));
  std::unique_ptr<ExportedMemory> memory(new ExportedMemory(gpu, handle, bytes));
  int exported = -1;
  RETURN_IF_ERROR(CU(cuMemExportToShareableHandle(&exported, handle, kByDescriptor, 0)));
  descriptor.reset(exported);
  fcntl(exported, F_SETFD, FD_CLOEXEC);
  RETURN_IF_ERROR(memory->Map());
  return memory;
}

absl::StatusOr<std::unique_ptr<ExportedMemory>> ExportedMemory::Import(Gpu& gpu, int descriptor,
                                                                       uint64_t bytes) {
  const auto use = gpu.Use();
  CUmemGenericAllocationHandle handle = 0;
  RETURN_IF_ERROR(CU(cuMemImportFromShareableHandle(
      &handle, reinterpret_cast<void*>(static_cast<intptr_t>(descriptor)), kByDescriptor)));
  std::unique_ptr<ExportedMemory> memory(new ExportedMemory(gpu, handle, bytes));
  RETURN_IF_ERROR(memory->Map());
  return memory;
}

absl::Status ExportedMemory::Map() {
  RETURN_IF_ERROR(CU(cuMemAddressReserve(&address_, size_, 0, 0, 0)));
  RETURN_IF_ERROR(CU(cuMemMap(address_, size_, 0, handle_, 0)));
  const CUmemAccessDesc access = {LocationOf(gpu_), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return CU(cuMemSetAccess(address_, size_, &access, 1));
}

ExportedMemory::~ExportedMemory() {
  if (!gpu_.exists()) return;
  const auto use = gpu_.Use();
  if (address_ != 0) {
    cu().cuMemUnmap(address_, size_);
    cu().cuMemAddressFree(address_, size_);
  }
  cu().cuMemRelease(handle_);
}

}  // namespace relight
