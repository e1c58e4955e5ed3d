// The choice of a back end.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "examples/fashion_mnist/net.h"

namespace fashion_mnist {

// `device` is "cpu", "cuda" or "auto", which takes a GPU if it can and otherwise prints why not.
// The CUDA back end is looked for beside `program` and in ../lib.
absl::StatusOr<std::unique_ptr<Net>> NewNet(const std::string& device,
                                            const std::string& program = "/proc/self/exe");

}  // namespace fashion_mnist
