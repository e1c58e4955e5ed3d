#include "runtime/cuda/memory/exported_memory.h"

#include <fcntl.h>

#include "absl/cleanup/cleanup.h"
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

CUmemAllocationProp PropertiesFor(const Gpu& gpu) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = LocationOf(gpu);
  properties.requestedHandleTypes = kByDescriptor;
  return properties;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ExportedMemory>> ExportedMemory::Unmapped(Gpu& gpu, uint64_t size,
                                                                         uint64_t piece_bytes) {
  const auto use = gpu.Use();
  std::unique_ptr<ExportedMemory> memory(new ExportedMemory(gpu, size, piece_bytes));
  RETURN_IF_ERROR(CU(cuMemAddressReserve(&memory->address_, size, 0, 0, 0)));
  return memory;
}

absl::StatusOr<std::unique_ptr<ExportedMemory>> ExportedMemory::Reserve(Gpu& gpu, uint64_t bytes,
                                                                        uint64_t pieces) {
  const auto use = gpu.Use();
  const CUmemAllocationProp properties = PropertiesFor(gpu);
  size_t unit = 0;
  RETURN_IF_ERROR(
      CU(cuMemGetAllocationGranularity(&unit, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)));
  const uint64_t piece_bytes = RoundUp(bytes, unit * pieces) / pieces;
  return Unmapped(gpu, RoundUp(bytes, piece_bytes), piece_bytes);
}

absl::StatusOr<std::unique_ptr<ExportedMemory>> ExportedMemory::Create(Gpu& gpu, uint64_t bytes,
                                                                       UniqueFd& descriptor) {
  ASSIGN_OR_RETURN(std::unique_ptr<ExportedMemory> memory, Reserve(gpu, bytes, 1));
  ASSIGN_OR_RETURN(descriptor, memory->Grow());
  return memory;
}

absl::StatusOr<std::unique_ptr<ExportedMemory>> ExportedMemory::Import(
    Gpu& gpu, absl::Span<const UniqueFd> descriptors, uint64_t bytes) {
  const auto use = gpu.Use();
  ASSIGN_OR_RETURN(std::unique_ptr<ExportedMemory> memory,
                   Unmapped(gpu, bytes, bytes / descriptors.size()));
  for (const UniqueFd& descriptor : descriptors) {
    CUmemGenericAllocationHandle handle = 0;
    RETURN_IF_ERROR(CU(cuMemImportFromShareableHandle(
        &handle, reinterpret_cast<void*>(static_cast<intptr_t>(descriptor.get())), kByDescriptor)));
    const absl::Cleanup release = [handle] { cu().cuMemRelease(handle); };
    RETURN_IF_ERROR(memory->MapNext(handle));
  }
  return memory;
}

absl::StatusOr<UniqueFd> ExportedMemory::Grow() {
  const auto use = gpu_.Use();
  const CUmemAllocationProp properties = PropertiesFor(gpu_);
  CUmemGenericAllocationHandle handle = 0;
  RETURN_IF_ERROR(CU(cuMemCreate(&handle, piece_bytes_, &properties, 0)));
  const absl::Cleanup release = [handle] { cu().cuMemRelease(handle); };  // The mapping keeps it.
  int exported = -1;
  RETURN_IF_ERROR(CU(cuMemExportToShareableHandle(&exported, handle, kByDescriptor, 0)));
  UniqueFd descriptor(exported);
  fcntl(exported, F_SETFD, FD_CLOEXEC);
  RETURN_IF_ERROR(MapNext(handle));
  return descriptor;
}

absl::Status ExportedMemory::MapNext(CUmemGenericAllocationHandle handle) {
  const CUdeviceptr place = address_ + mapped_.size() * piece_bytes_;
  RETURN_IF_ERROR(CU(cuMemMap(place, piece_bytes_, 0, handle, 0)));
  mapped_.push_back(true);
  const CUmemAccessDesc access = {LocationOf(gpu_), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return CU(cuMemSetAccess(place, piece_bytes_, &access, 1));
}

void ExportedMemory::Release(size_t piece) {
  if (!Has(piece)) return;
  const auto use = gpu_.Use();
  cu().cuMemUnmap(address_ + piece * piece_bytes_, piece_bytes_);
  mapped_[piece] = false;
}

ExportedMemory::~ExportedMemory() {
  if (!gpu_.exists() || address_ == 0) return;
  const auto use = gpu_.Use();
  for (size_t piece = 0; piece < mapped_.size(); ++piece) Release(piece);
  cu().cuMemAddressFree(address_, size_);
}

}  // namespace relight
