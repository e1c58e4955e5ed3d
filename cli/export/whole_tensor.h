// A tensor as its trainer saw it: row-major in its own dimensions, with all ranks' pieces joined.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/export/catalog.h"

namespace relight {

struct WholeTensor {
  std::string dtype;  // As safetensors spells it.
  size_t element_bytes = 0;
  std::vector<uint64_t> shape;
  std::string bytes;

  uint64_t ByteSize() const;
};

enum class WithBytes : uint8_t { kNo, kYes };

// `name` must be among rank 0's tensors. An error if the pieces' places are unknown, or safetensors
// lacks the dtype; some of these show only with the bytes.
absl::StatusOr<WholeTensor> ReadWhole(const std::vector<Catalog>& ranks, const std::string& name,
                                      WithBytes with_bytes);

}  // namespace relight
