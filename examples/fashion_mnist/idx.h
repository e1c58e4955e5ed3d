// Reads the idx files that MNIST and its relatives come in.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace fashion_mnist {

// The bytes of a file, gzipped or plain, that holds any number of items of shape `item_shape`.
// Any other content is an error, as is a file that is too short, too long or fails gzip's checksum.
absl::StatusOr<std::vector<uint8_t>> ReadIdx(const std::string& path,
                                             const std::vector<uint32_t>& item_shape);

}  // namespace fashion_mnist
