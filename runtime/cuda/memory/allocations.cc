#include "runtime/cuda/memory/allocations.h"

#include <iterator>

#include "base/status_macros.h"
#include "runtime/cuda/health.h"
#include "runtime/cuda/memory/pointers.h"

namespace relight {
namespace {

template <typename Value>
bool TakeLast(std::string_view& bytes, Value& value) {
  if (bytes.size() < sizeof value) return false;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value, bytes.size() - sizeof value);
  bytes.remove_suffix(sizeof value);
  return true;
}

}  // namespace

absl::Status AddAllocation(const void* pointer, Allocations& to) {
  ASSIGN_OR_RETURN(const PointerInfo where, Locate(pointer));
  if (where.allocation == 0) {
    return absl::UnimplementedError(
        "the state is not in cudaMalloc memory, as with PyTorch's expandable segments");
  }
  if (to.count(where.allocation) != 0) return absl::OkStatus();
  Allocation added = {where.allocation, Address(pointer) - where.allocation + where.bytes_left, {}};
  RETURN_IF_ERROR(CU(cuIpcGetMemHandle(&added.handle, added.begin)));
  to[added.begin] = added;
  return absl::OkStatus();
}

const Allocation* FindAllocation(const Allocations& allocations, uint64_t begin, uint64_t bytes) {
  const auto after = allocations.upper_bound(begin);
  if (after == allocations.begin()) return nullptr;
  const Allocation& found = std::prev(after)->second;
  const uint64_t offset = begin - found.begin;
  return offset <= found.bytes && bytes <= found.bytes - offset ? &found : nullptr;
}

std::string EncodeAllocations(const Allocations& allocations) {
  std::string bytes;
  for (const auto& [begin, allocation] : allocations) {
    bytes.append(reinterpret_cast<const char*>(&allocation), sizeof allocation);
  }
  const uint64_t count = allocations.size();
  return bytes.append(reinterpret_cast<const char*>(&count), sizeof count);
}

Allocations DecodeAllocations(std::string_view bytes) {
  Allocations allocations;
  uint64_t count = 0;
  TakeLast(bytes, count);
  for (Allocation one{}; count > 0 && TakeLast(bytes, one); --count) allocations[one.begin] = one;
  return allocations;
}

}  // namespace relight
