// A trainer's own GPU allocations, in a form that lets another process open them. The handles must
// be taken while the context is alive, and opened while its process is.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/cuda/driver.h"

namespace relight {

struct Allocation {
  uint64_t begin;
  uint64_t bytes;
  CUipcMemHandle handle;
};

using Allocations = std::map<uint64_t, Allocation>;  // By their beginnings.

// Adds the one that holds `pointer`, in the current context. An error for memory that does not come
// from cudaMalloc.
absl::Status AddAllocation(const void* pointer, Allocations& to);

// Null unless one holds all of the range.
const Allocation* FindAllocation(const Allocations& allocations, uint64_t begin, uint64_t bytes);

// The number comes last, so that other bytes may come before them.
std::string EncodeAllocations(const Allocations& allocations);
Allocations DecodeAllocations(std::string_view bytes);

}  // namespace relight
